//! The mock's script language, and the steps that a script plays.

use std::str::FromStr;
use std::time::Duration;

use http::StatusCode;

/// What the mock does with one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScriptStep {
    Reply { status: StatusCode, retry_after: Option<Duration> },
    Reset,
    Slow(Duration),
    Hang,
    WriteThenHang,
}

impl std::fmt::Display for ScriptStep {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self::Reply { status, retry_after: None } => write!(f, "{}", status.as_u16()),
            Self::Reply { status, retry_after: Some(wait) } => {
                write!(f, "{}+{}", status.as_u16(), humantime::format_duration(wait))
            }
            Self::Reset => f.write_str("reset"),
            Self::Slow(delay) => write!(f, "slow:{}", humantime::format_duration(delay)),
            Self::Hang => f.write_str("hang"),
            Self::WriteThenHang => f.write_str("write-then-hang"),
        }
    }
}

const EMPTY: &str = "it is empty";
const UNKNOWN: &str = "there is no such step";
const BAD_STATUS: &str = "a status must be from 200 to 599";
const BAD_DURATION: &str =
    "a duration must be a number with a unit, such as 500ms or 2s, and at most ten years";
const BAD_COUNT: &str = "the count after x must be a whole number from 1 to 18446744073709551615";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "step {position} ({text:?}): {problem}\n\
     A step is a status (503), a status with Retry-After (429+2s), reset, slow:5s, hang or \
     write-then-hang. Add xN to repeat it (503x3), and put commas between steps."
)]
pub struct ScriptError {
    position: usize,
    text: String,
    problem: &'static str,
}

/// One or more steps. Each has its count, so that `503x1000000000` is as small as `503`.
#[derive(Clone, Debug)]
pub struct Script(Vec<(ScriptStep, u64)>);

impl FromStr for Script {
    type Err = ScriptError;

    fn from_str(script: &str) -> Result<Self, ScriptError> {
        let runs = script.split(',').map(str::trim).zip(1..).map(|(text, position)| {
            parse_run(text).map_err(|problem| ScriptError { position, text: text.to_owned(), problem })
        });
        Ok(Self(runs.collect::<Result<_, _>>()?))
    }
}

fn parse_run(text: &str) -> Result<(ScriptStep, u64), &'static str> {
    if text.is_empty() {
        return Err(EMPTY);
    }
    // No step's name and no unit of time contains an x.
    let (step, count) = text.split_once('x').unwrap_or((text, "1"));
    let step = parse_step(step.trim())?;
    let count = count.trim().parse().ok().filter(|&count| count > 0).ok_or(BAD_COUNT)?;
    Ok((step, count))
}

fn parse_step(text: &str) -> Result<ScriptStep, &'static str> {
    if let Some(delay) = text.strip_prefix("slow:") {
        return parse_duration(delay).map(ScriptStep::Slow);
    }
    match text {
        "reset" => Ok(ScriptStep::Reset),
        "hang" => Ok(ScriptStep::Hang),
        "write-then-hang" => Ok(ScriptStep::WriteThenHang),
        _ if text.starts_with(|first: char| first.is_ascii_digit()) => parse_reply(text),
        _ => Err(UNKNOWN),
    }
}

fn parse_reply(text: &str) -> Result<ScriptStep, &'static str> {
    let (status, wait) = text.split_once('+').map_or((text, None), |(status, wait)| (status, Some(wait)));
    let status = StatusCode::from_str(status.trim())
        .ok()
        .filter(|status| (200..600).contains(&status.as_u16()))
        .ok_or(BAD_STATUS)?;
    Ok(ScriptStep::Reply { status, retry_after: wait.map(parse_duration).transpose()? })
}

fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    crate::config::parse_duration(text.trim()).ok_or(BAD_DURATION)
}

impl Script {
    /// Its steps without end: from the start again, or else the last one for ever.
    pub fn play(self, starts_over: bool) -> impl Iterator<Item = ScriptStep> {
        let last = self.0.last().map(|(step, _)| *step).filter(|_| !starts_over);
        let steps = self.0.into_iter().flat_map(|(step, count)| (0..count).map(move |_| step));
        steps.chain(last.into_iter().cycle()).cycle()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn play(script: &str, starts_over: bool, requests: usize) -> String {
        script
            .parse::<Script>()
            .unwrap()
            .play(starts_over)
            .take(requests)
            .map(|step| step.to_string())
            .collect::<Vec<_>>()
            .join(",")
    }

    #[test]
    fn plays_every_kind_of_step_then_repeats_the_last() {
        assert_eq!(
            play("503x2, 429+2s,reset,slow:1500msx2,hang,write-then-hang,200", false, 10),
            "503,503,429+2s,reset,slow:1s 500ms,slow:1s 500ms,hang,write-then-hang,200,200"
        );
    }

    #[test]
    fn starts_over_when_asked() {
        assert_eq!(play("503,200x2", true, 7), "503,200,200,503,200,200,503");
    }

    #[test]
    fn a_huge_count_is_not_expanded() {
        assert_eq!(play("503x18446744073709551615,200", false, 2), "503,503");
    }

    #[test]
    fn a_bad_step_is_named_with_its_problem() {
        for (text, problem) in [
            ("", EMPTY),
            ("explode", UNKNOWN),
            ("x3", UNKNOWN),
            ("reset+2s", UNKNOWN),
            ("100", BAD_STATUS),
            ("600", BAD_STATUS),
            ("50", BAD_STATUS),
            ("429+2", BAD_DURATION),
            ("slow:", BAD_DURATION),
            ("slow:11y", BAD_DURATION),
            ("slow:18446744073709551615s 1000ms", BAD_DURATION),
            ("503x", BAD_COUNT),
            ("503x0", BAD_COUNT),
            ("503x18446744073709551616", BAD_COUNT),
        ] {
            let error = format!("200,{text},200").parse::<Script>().unwrap_err();
            assert_eq!(error, ScriptError { position: 2, text: text.to_owned(), problem });
        }
    }

    proptest! {
        #[test]
        fn no_script_panics(text in "(503|slow:|reset|[0-9]{1,20}|ms|[x+,s. é]){0,8}") {
            if let Ok(script) = text.parse::<Script>() {
                prop_assert!(script.play(true).next().is_some());
            }
        }
    }
}
