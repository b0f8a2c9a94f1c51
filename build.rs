use std::env;
use std::process::Command;

/// The first glibc that can load packed relocations.
const PACKING_GLIBC: (u32, u32) = (2, 36);

fn main() {
    // The presets are compiled in by a macro that cargo cannot see through.
    println!("cargo::rerun-if-changed=config/presets");
    // Unpacked, they are a megabyte that every start reads into memory.
    if glibc_version().is_some_and(|version| version >= PACKING_GLIBC) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

/// Known only when building for this very system.
fn glibc_version() -> Option<(u32, u32)> {
    env::var("TARGET").ok().filter(|target| env::var("HOST").as_ref() == Ok(target))?;
    let answer = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout;
    let mut numbers = str::from_utf8(&answer).ok()?.trim().strip_prefix("glibc ")?.split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}
