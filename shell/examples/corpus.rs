//! Measures the parser on a file of commands, one a line. None is run: bash reads each with `-n`.

use std::error::Error;
use std::hint::black_box;
use std::process::Command;
use std::time::Instant;

fn main() -> Result<(), Box<dyn Error>> {
    let corpus = std::fs::read_to_string(std::env::args().nth(1).ok_or("usage: corpus FILE")?)?;
    let lines: Vec<_> = corpus.lines().filter(|line| !line.is_empty()).collect();
    let share = |count: usize| {
        format!("{count} of {} ({:.2}%)", lines.len(), 100.0 * count as f64 / lines.len() as f64)
    };

    let mut times = Vec::new();
    for line in &lines {
        let start = Instant::now();
        black_box(egressjail_shell::parse(line));
        times.push(start.elapsed());
    }
    times.sort();

    let mut agreed = 0;
    for line in &lines {
        let accepted =
            Command::new("bash").args(["-O", "extglob", "-n", "-c", "--", line]).output()?.status.success();
        if accepted == egressjail_shell::parse(line).parsed {
            agreed += 1;
        } else {
            println!("only bash {}: {line:?}", if accepted { "accepts" } else { "rejects" });
        }
    }
    println!("agreement with bash -n: {}", share(agreed));
    println!("median time: {:?}", times.get(times.len() / 2).ok_or("the file holds no command")?);
    Ok(())
}
