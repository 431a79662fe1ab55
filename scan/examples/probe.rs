use egressjail_scan::*;
fn main() {
    let s = Scanner::new(Settings {
        values: vec![Watched::new("S", b"q7Vd2mXk9LpR4sTz8WbN3cYh6JfG").unwrap()],
        by_form: true,
        ..Default::default()
    });
    for f in std::env::args().skip(1) {
        let d = std::fs::read(&f).unwrap();
        let t = std::time::Instant::now();
        let mut st = Stream::new(s.clone());
        let mut r = Ok(vec![]);
        for c in d.chunks(65536) {
            r = st.push(c);
            if r.is_err() {
                break;
            }
        }
        if r.is_ok() {
            r = st.release(Keep::Nothing);
        }
        let rep = st.take_report();
        println!(
            "{f} {:.0}MB/s {:?} {:?} {:?}",
            d.len() as f64 / 1e6 / t.elapsed().as_secs_f64(),
            r.map(|o| String::from_utf8_lossy(&o[..o.len().min(50)]).to_string())
                .map_err(|e| format!("{e:?}").len()),
            rep.findings.iter().map(|f| f.name.to_string()).collect::<Vec<_>>(),
            rep.unreadable
        );
    }
}
