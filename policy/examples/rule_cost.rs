//! Prints what a verdict costs among 10,000 rules, as a multiple of its cost among ten.

use std::error::Error;
use std::hint::black_box;
use std::time::{Duration, Instant};

use egressjail_policy::{Change, Host, Layer, Policy, Repository, Request, SshTarget};

const ROUNDS: usize = 9;
const CALLS: usize = 200;

/// `@` is the rule's number. The request meets the last rule, where a scan would take longest.
const CASES: [(&str, &str); 8] = [
    ("rules, a host each", "[[network.rule]]\nhost = 'h@.example.com'\naction = 'deny'"),
    (
        "rules on one host",
        "[[network.rule]]\nhost = 'h99999.example.com'\npaths = '/v1/x/p@/**'\naction = 'deny'",
    ),
    (
        "rules that differ after a star",
        "[[network.rule]]\nhost = '*.example.com'\npaths = '/v1/*/p@/**'\naction = 'allow'",
    ),
    ("git, a host each", "[[git]]\nrepo = 'h@.example.com/team/*'\npush = 'refs/heads/**'"),
    ("git on one host", "[[git]]\nrepo = 'h99999.example.com/team/r@'\npush = 'refs/heads/**'"),
    ("git on one repository", "[[git]]\nrepo = 'h99999.example.com/team/r99999'\npush = 'refs/heads/b@'"),
    ("ssh, a host each", "[[ssh]]\nhost = 'h@.example.com'\naction = 'allow'"),
    ("ssh on one host", "[[ssh]]\nhost = 'h99999.example.com'\ncommand = 'run j@ *'\naction = 'deny'"),
];

fn cost(rule: &str, count: usize) -> Result<Duration, Box<dyn Error>> {
    let text =
        String::from_iter((100_000 - count..100_000).map(|n| rule.replace('@', &n.to_string()) + "\n"));
    let policy = Policy::new(vec![Layer::parse("rules", &text)?])?;
    let host = Host::parse("h99999.example.com")?;
    let repository = Repository::new(&host, 443, "/team/r99999").ok_or("no repository")?;
    let target =
        SshTarget { alias: host.clone(), given_port: None, host: host.clone(), port: 22, user: "me".into() };
    let request = Request::new("GET", "/v1/x/p99999/item", false);
    // All that the proxy asks about a connection and its request.
    let ask = || {
        let _ = black_box((policy.decide(&host, 443), policy.decide_request(&host, 443, &request)));
        black_box((policy.inspects(&host, 443), policy.needs_requests(&host, 443)));
        black_box(policy.asks_each_request(&host, 443));
        let _ = black_box(policy.decide_fetch(&host, 443, Some(&repository)));
        let _ = black_box(policy.decide_push(&repository, "refs/heads/b99999", Change::FastForward));
        let _ = black_box((policy.decide_ssh(&target, "run j99999 now"), policy.names_ssh(&target)));
    };
    let round = |_| {
        let start = Instant::now();
        (0..CALLS).for_each(|_| ask());
        start.elapsed()
    };
    Ok((0..ROUNDS).map(round).min().unwrap_or_default())
}

fn main() -> Result<(), Box<dyn Error>> {
    for (name, rule) in CASES {
        println!("{:.2}  {name}", cost(rule, 10_000)?.div_duration_f64(cost(rule, 10)?));
    }
    Ok(())
}
