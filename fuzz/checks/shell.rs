//! No text hides a command that stands before or after it, and each finding points into the text.

use std::path::Path;

use shell::{Context, Verdict, parse};

pub fn check(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let (home, project) = (Path::new("/home/user"), Path::new("/home/user/project"));
    let context = Context { home, project, folder: project, policy: &policy::Shell::default() };
    let report = shell::check(text, &context);
    assert!(report.findings.iter().all(|finding| text.get(finding.span.start..finding.span.end).is_some()));
    assert!(report.parsed || (!report.read_only && report.verdict != Verdict::Allow));

    // bash runs the first line before it reads the second.
    let report = shell::check(&format!("rm -rf ~\n{text}"), &context);
    assert!(!report.read_only && report.verdict != Verdict::Allow);

    // A here-document with no end takes the next line, and so does a backslash.
    if parse(text).failures.is_empty() && !text.replace("\\\n", "").contains("<<") {
        let script = parse(&format!("{text}\n\nplanted"));
        let is_listed = script.commands.iter().any(|it| it.program().as_deref() == Some("planted"));
        assert!(is_listed || !script.failures.is_empty());
    }
}
