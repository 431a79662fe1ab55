//! Measures the parser and the checks on a file of commands, one a line. None is run: bash reads each with `-n`.

use std::error::Error;
use std::hint::black_box;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use egressjail_shell::{Context, Verdict, check};

fn main() -> Result<(), Box<dyn Error>> {
    let corpus = std::fs::read_to_string(std::env::args().nth(1).ok_or("usage: corpus FILE")?)?;
    let lines: Vec<_> = corpus.lines().filter(|line| !line.is_empty()).collect();
    let share = |count: usize| {
        format!("{count} of {} ({:.2}%)", lines.len(), 100.0 * count as f64 / lines.len() as f64)
    };

    let (home, project) = (Path::new("/home/user"), Path::new("/home/user/project"));
    let context = Context { home, project, folder: project, policy: &policy::Shell::default() };
    let mut times = Vec::new();
    for line in &lines {
        let start = Instant::now();
        let _ = black_box(check(line, &context));
        times.push(start.elapsed());
    }
    times.sort();

    let (mut agreed, mut asked) = (0, 0);
    for line in &lines {
        if check(line, &context).verdict != Verdict::Allow {
            asked += 1;
            println!("asks: {line:?}");
        }
        let accepted =
            Command::new("bash").args(["-O", "extglob", "-n", "-c", "--", line]).output()?.status.success();
        if accepted == egressjail_shell::parse(line).parsed {
            agreed += 1;
        } else {
            println!("only bash {}: {line:?}", if accepted { "accepts" } else { "rejects" });
        }
    }
    println!("agreement with bash -n: {}", share(agreed));
    println!("asks: {}", share(asked));
    println!("median time of a check: {:?}", times.get(times.len() / 2).ok_or("the file holds no command")?);
    Ok(())
}
