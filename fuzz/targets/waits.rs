#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| retryd_fuzz::waits(text));
