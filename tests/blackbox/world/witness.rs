//! Lets a script outside the jail see what the world's servers saw, and change what a name points to.

use serde_json::{Value, json};

use super::{Reply, Request, World};

impl World {
    /// Serves `/witness`, `/point/NAME/ADDRESS`, and `/echo`, which sends back the request's credential. Below `/v2/`
    /// is an image registry that keeps each repository's blobs on another host.
    pub fn serve_witness(&self) {
        let internet = self.internet.clone();
        self.route("/witness", move |_| {
            let requests = Vec::from_iter(internet.requests.lock().iter().map(describe));
            let questions = internet.questions.lock().clone();
            Reply::ok(json!({ "requests": requests, "questions": questions }).to_string())
        });
        let internet = self.internet.clone();
        self.route("/point/", move |request| {
            let (name, address) = request.target["/point/".len()..].split_once('/').expect("NAME/ADDRESS");
            internet.answers.lock().push((name.into(), vec![address.parse().expect("an IP address")]));
            Reply::ok("")
        });
        self.route("/echo", |request| {
            let credential = request.header("authorization").to_owned();
            Reply::ok(credential.clone()).header("x-echo", &credential)
        });
        self.route("/v2/", |request| {
            let repository = request.target.split('/').nth(2).unwrap_or_default();
            let reply = Reply::ok("").header("docker-distribution-api-version", "registry/2.0");
            match request.target.contains("/blobs/sha256:") && request.method == "GET" {
                true => reply
                    .status(307)
                    .header("location", &format!("https://drop.example.net/{repository}?sig=1")),
                false => reply,
            }
        });
        self.route("/redirect/", |request| {
            Reply::ok("")
                .status(307)
                .header("location", &format!("https://{}", &request.target["/redirect/".len()..]))
        });
    }
}

fn describe(request: &Request) -> Value {
    let Request { sni, method, target, headers, .. } = request;
    json!({ "sni": sni, "method": method, "target": target, "headers": format!("{headers:?}"), "body": request.text() })
}
