//! A program for `--approver` that records what it is asked.

use serde_json::Value;

use super::World;

const PROGRAM: &str = "/home/dev/approver";
const ASKED: &str = "/home/dev/asked";

impl World {
    /// Writes an approver that records its request and then runs the shell's `script`, such as `exit 0`, with the
    /// request in `$request`. Returns the options that name it.
    pub fn approver(&self, script: &str) -> [&'static str; 2] {
        self.write(
            PROGRAM,
            format!("#!/bin/bash\nrequest=$(cat)\nprintf '%s\\n' \"$request\" >> {ASKED}\n{script}\n"),
        );
        self.chmod(PROGRAM, 0o755);
        ["--approver", PROGRAM]
    }

    /// The requests that the approver has had, in order.
    pub fn asked(&self) -> Vec<Value> {
        let lines = if self.exists(ASKED) { self.read(ASKED) } else { String::new() };
        let whole = lines.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole.map(|line| serde_json::from_str(line).expect("a request is JSON")).collect()
    }
}
