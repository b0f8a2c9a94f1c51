//! Narrows many patterns down to those that a path could match, so that the others cost its request nothing.

use smallvec::SmallVec;

use crate::text::digest::Digest;

/// Deeper segments are not told apart.
const DEEPEST: usize = 16;
const ANY: &str = "*";

pub type Places = SmallVec<[usize; 32]>;

/// A tree of the patterns' leading segments. Each branch is a digest of the segments that lead to it, beside the place of
/// a pattern that ends there, if one does. They are sorted.
pub struct PathIndex(Box<[(u64, Option<usize>)]>);

impl PathIndex {
    /// Each glob with its place.
    pub fn new<'a>(patterns: impl Iterator<Item = (usize, &'a str)>) -> Self {
        let mut branches = Vec::new();
        for (place, pattern) in patterns {
            let end = leading_segments(pattern).fold(Digest::default(), |branch, segment| {
                branches.push((branch.finish(), None));
                branch.with(segment)
            });
            branches.push((end.finish(), Some(place)));
        }
        branches.sort_unstable();
        branches.dedup();
        Self(branches.into())
    }

    /// In order.
    pub fn candidates(&self, path: &str) -> Places {
        let mut places = Places::new();
        if !self.0.is_empty() {
            self.gather(Digest::default(), path.split('/'), &mut places);
            places.sort_unstable();
            places.dedup();
        }
        places
    }

    fn gather(&self, branch: Digest, mut segments: std::str::Split<'_, char>, places: &mut Places) {
        let digest = branch.finish();
        let from = self.0.partition_point(|(other, _)| *other < digest);
        let own = self.0[from..].iter().take_while(|(other, _)| *other == digest).map(|(_, place)| *place);
        places.extend(own.clone().flatten());
        if let (Some(None), Some(segment)) = (own.clone().next(), segments.next()) {
            self.gather(branch.with(ANY), segments.clone(), places);
            if segment != ANY {
                self.gather(branch.with(segment), segments, places);
            }
        }
    }
}

/// Up to the first that may match a `/` too.
pub fn leading_segments(pattern: &str) -> impl Iterator<Item = &str> {
    let is_single = |segment: &&str| !segment.contains("**") && !segment.contains(['[', '{', '\\']);
    let segments = pattern.split('/').take(DEEPEST).take_while(is_single);
    segments.map(|segment| if segment.contains(['*', '?']) { ANY } else { segment })
}

#[cfg(test)]
mod tests {
    use globset::GlobBuilder;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]
        #[test]
        fn no_pattern_that_matches_is_left_out(
            patterns in prop::collection::vec(r"(\*\*)?(/(a|b|ab|\*|a\*|\?|\*\*|\{a,b/a\}|\[!a\]|)){1,3}", 1..6),
            paths in prop::collection::vec(r"(/(a|b|ab|\*|)){0,4}", 20),
        ) {
            let index = PathIndex::new(patterns.iter().map(String::as_str).enumerate());
            for (place, pattern) in patterns.iter().enumerate() {
                let glob = GlobBuilder::new(pattern).literal_separator(true).build().unwrap().compile_matcher();
                for path in paths.iter().filter(|path| glob.is_match(path)) {
                    prop_assert!(index.candidates(path).contains(&place), "{pattern} and {path}");
                }
            }
        }
    }

    #[test]
    fn patterns_that_differ_after_a_wildcard_are_told_apart() {
        let index = PathIndex::new(["/a/*/x/**", "/a/*/y", "**/z", "/b"].into_iter().enumerate());

        assert_eq!(index.candidates("/a/17/y")[..], [1, 2]);
    }
}
