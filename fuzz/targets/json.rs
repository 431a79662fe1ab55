#![no_main]
libfuzzer_sys::fuzz_target!(|input: &[u8]| egressjail_fuzz::json::check(input));
