#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| addon_channels::fuzz::range(data));
