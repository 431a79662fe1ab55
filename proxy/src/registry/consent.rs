//! The questions: whether the jail may pull from a registry, and whether it may push to a repository. A yes lasts for
//! the run, since either takes many requests on many connections.

use policy::{Permit, Question, Request, Verdict};

use super::Call;
use super::memory::Server;
use crate::decide::address::{AddressUse, guard};
use crate::event::Kind;
use crate::prompt::{Declined, Details, Prompt};
use crate::refusal::{Reason, Refusal, permit};
use crate::run::RunState;
use crate::run::record::PendingEvent;

impl Call {
    /// Amends the policy's `verdict` on the request, and asks the user where that is called for.
    pub async fn decide(
        &self,
        verdict: Verdict,
        request: &Request<'_>,
        record: &mut PendingEvent<'_>,
    ) -> Result<Verdict, Refusal> {
        let (policy, server) = (self.run().policy(), self.server.address());
        if self.is_unclear {
            return Err(Refusal::new(Reason::Ambiguous, "a registry could take this request for a push"));
        }
        if self.pointer.is_some() {
            return Ok(policy.follow_registry(verdict, self.registry.address(), server, !self.writes()));
        }
        if self.writes() {
            let Some(question) = policy.image_push_question(&verdict, server, request) else {
                return Ok(verdict);
            };
            return self.ask_to_push(record).await.map(|()| Verdict::Allow(question.approved()));
        }
        match verdict {
            Verdict::Ask(question @ Question::Unlisted(_)) => {
                self.ask_to_pull(&question, record).await.map(Verdict::Allow)
            }
            verdict => Ok(verdict),
        }
    }

    pub(super) fn run(&self) -> &RunState {
        &self.registries.dialer.run
    }

    /// A question about this registry.
    pub(super) fn prompt(&self, summary: String, subject: String, always: Option<String>) -> Prompt {
        let Server { host, port, .. } = &self.registry;
        let details = Details {
            host: Some(host.to_string()),
            port: Some(*port),
            registry: Some(self.registry.to_string()),
            warnings: self.run().policy().lookalike_warnings(host),
            ..Details::default()
        };
        Prompt { kind: Kind::Http, summary, details, subject, implies: Vec::new(), shared: true, always }
    }

    pub(super) async fn ask(&self, prompt: Prompt, record: &mut PendingEvent<'_>) -> Result<(), Declined> {
        record.refusal = Some(Refusal::abandoned());
        let answer = self.run().ask(prompt).await;
        record.refusal = None;
        answer
    }

    async fn ask_to_pull(
        &self,
        question: &Question,
        record: &mut PendingEvent<'_>,
    ) -> Result<Permit, Refusal> {
        let (registry, run, permit) = (&self.registry, self.run(), question.approved_for_reading());
        let opens = "A yes opens reading only, there and at the hosts that it points to.";
        let mut prompt = self.prompt(
            format!("Pull images from {registry}? {opens}"),
            format!("pull {registry}"),
            Some(format!("[network]\nread_only = [\"{registry}\"]\n")),
        );
        let bound = run.secrets.iter().filter(|it| it.rule().binds(&registry.host, registry.port));
        let bound = bound.filter(|secret| run.user_has(secret));
        prompt
            .details
            .warnings
            .extend(bound.map(|it| format!("your secret {} can be sent there", it.name())));
        // The subject stays, so that a later request for another repository or login does not ask again.
        if let Some(login) = self.login().filter(|_| self.objection_to_login().is_none()) {
            let about_login = self.login_prompt(&login);
            prompt.kind = about_login.kind;
            let (label, doubt) =
                (&login.login.label, if login.login.is_certain { "" } else { " if it has one" });
            prompt.summary = format!("Pull images from {registry}, with your {label}{doubt}? {opens}");
            prompt.details.secret = about_login.details.secret;
            prompt.always = prompt.always.map(|entry| entry + &login.table);
            prompt.implies.push(about_login.subject);
        }
        // A yes could not get an address past the guard, so the user is spared the question.
        if let Some(address) = registry.host.ip() {
            guard(run, &permit, vec![address], AddressUse::Unverified)?;
        }
        self.ask(prompt, record).await.map_err(|why| Refusal::unapproved(question, Some(&why)))?;
        self.registries.memory.lock().registries.insert(registry.clone(), ());
        Ok(permit)
    }

    /// The permit for a request of the proxy's own, to the registry or its token service. A POST for a token changes
    /// nothing, so each is judged as a read.
    pub(super) async fn permit_own(
        &self,
        server: &Server,
        path: &str,
        record: &mut PendingEvent<'_>,
    ) -> Result<Permit, Refusal> {
        let (policy, registry) = (self.run().policy(), &self.registry);
        let verdict = policy.decide_request(&server.host, server.port, &Request::new("GET", path, false));
        match policy.follow_registry(verdict, registry.address(), server.address(), true) {
            Verdict::Ask(question) => {
                let summary =
                    format!("Get tokens for {registry} from {server}? The policy asks about that host.");
                let prompt = self.prompt(summary, format!("tokens {registry} {server}"), None);
                let answer = self.ask(prompt, record).await;
                answer.map(|()| question.approved()).map_err(|why| Refusal::unapproved(&question, Some(&why)))
            }
            verdict => permit(verdict),
        }
    }

    async fn ask_to_push(&self, record: &mut PendingEvent<'_>) -> Result<(), Refusal> {
        let (registry, name) = (&self.registry, &self.route.repository);
        let rule = format!(
            "[[network.rule]]\nhost = \"{registry}\"\nmethods = [\"POST\", \"PUT\", \"PATCH\", \"DELETE\"]\n\
             paths = [\"/v2/{name}/blobs/*\", \"/v2/{name}/blobs/uploads/*\", \"/v2/{name}/manifests/*\"]\n\
             action = \"allow\"\n"
        );
        let (repository, in_one_line) = (format!("{registry}/{name}"), rule.trim_end().replace('\n', " / "));
        let summary =
            format!("Push images to {repository}? A yes also lets the jail replace and delete them.");
        let mut prompt = self.prompt(summary, format!("push {repository}"), Some(rule));
        prompt.details.repository = Some(repository.clone());
        self.ask(prompt, record).await.map_err(|why| {
            let fix = format!("The user can add this to the policy: {in_one_line}");
            Refusal::new(Reason::Registry, format!("a push to {repository} needs approval, and {why}. {fix}"))
        })
    }
}
