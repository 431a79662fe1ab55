//! The run's certificates, as OpenSSL's strict mode judges them.
#![cfg(test)]

use std::io::Write;
use std::process::{Command, Stdio};

use egressjail_certs::Authority;

fn verifies(trusted: &Authority, leaf: &[u8], check: &str, host: &str) -> bool {
    let script = r#"openssl x509 -inform der |
        openssl verify -x509_strict -auth_level 2 -purpose sslserver -CAfile <(echo "$1") "$2" "$3""#;
    let mut bash = Command::new("bash");
    bash.args(["-c", script, "-", trusted.pem(), check, host])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let mut child = bash.spawn().unwrap();
    child.stdin.take().unwrap().write_all(leaf).expect("this test needs openssl");
    let status = child.wait().unwrap();
    assert_ne!(status.code(), Some(127), "this test needs openssl");
    status.success()
}

#[test]
fn leaves_pass_for_their_own_host_and_run_only() {
    let (authority, other_run) = (Authority::new().unwrap(), Authority::new().unwrap());
    let long = format!("{0}.{0}.example.com", "a".repeat(60));
    for (check, host, other_host) in [
        ("-verify_hostname", "api.example.com", "www.example.com"),
        ("-verify_hostname", &long, "egressjail"),
        ("-verify_ip", "192.0.2.1", "192.0.2.2"),
        ("-verify_ip", "2001:db8::1", "2001:db8::2"),
    ] {
        let leaf = &authority.leaf(host).unwrap().cert[0];
        assert!(verifies(&authority, leaf, check, host), "{host}");
        assert!(!verifies(&authority, leaf, check, other_host));
        assert!(!verifies(&other_run, leaf, check, host));
    }
}
