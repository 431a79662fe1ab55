//! What the policy says of pushes to an image registry, and of the URLs that a registry points to.

use crate::decide::Policy;
use crate::error::Origin;
use crate::matching::host::Host;
use crate::network::lists::Unlisted;
use crate::network::preset::Preset;
use crate::request::Request;
use crate::verdict::{Cause, Denial, Permit, Question, Verdict};

/// A push that the user may approve. Only a decision can make one.
#[derive(Debug)]
pub struct ImagePushQuestion(Permit);

impl ImagePushQuestion {
    /// The permit for when the user has said yes.
    pub fn approved(self) -> Permit {
        self.0
    }
}

impl Question {
    /// The permit for when the user has said yes to pulling images, which is held to what `read_only` admits.
    pub fn approved_for_reading(&self) -> Permit {
        Permit { only_reads: true, ..self.approved() }
    }
}

impl Policy {
    /// The question about a request that changes a repository of images. `None` if its `verdict` stands: only a rule
    /// allows a push unasked.
    pub fn image_push_question(
        &self,
        verdict: &Verdict,
        (host, port): (&Host, u16),
        request: &Request,
    ) -> Option<ImagePushQuestion> {
        let asks = match verdict {
            Verdict::Allow(_) => self.rules.judge(host, port, Some((request, request.method()))).is_none(),
            Verdict::Ask(question) => matches!(question, Question::Unlisted(_)),
            // An "always" to pulling is saved as `read_only`, so that alone does not rule out a push.
            Verdict::Deny(Denial { cause: Cause::ReadOnly | Cause::Grant, .. }) => {
                self.locks().on("network.rule").is_none()
                    && self.unlisted.as_ref().is_none_or(|entry| entry.value == Unlisted::Ask)
            }
            Verdict::Deny(_) => false,
        };
        asks.then(|| ImagePushQuestion(self.permit_beyond_lists(host, port, Origin::named("prompt"))))
    }

    /// Amends the `verdict` on a request for a URL that `registry` has named in its reply to an allowed request.
    /// Every list and rule outranks the registry's word, except that an upload goes on where it was allowed to begin.
    pub fn follow_registry(
        &self,
        verdict: Verdict,
        registry: (&Host, u16),
        (host, port): (&Host, u16),
        only_reads: bool,
    ) -> Verdict {
        let is_own = registry == (host, port);
        let is_left_to_user =
            matches!(verdict, Verdict::Ask(_)) && self.locks().on("network.allow").is_none();
        let opens = match verdict {
            Verdict::Deny(Denial { cause: Cause::ReadOnly | Cause::Grant, .. }) => is_own,
            // Whoever closes unlisted hosts has closed the download hosts of other packages too.
            _ => {
                verdict.is_unlisted()
                    && (is_own || is_left_to_user || self.preset(Preset::Packages).is_some())
            }
        };
        if !opens || !(is_own || only_reads) || self.denies(registry.0, registry.1).is_some() {
            return verdict;
        }
        let rule = Origin::named(&format!("registry {}", registry.0));
        Verdict::Allow(Permit { only_reads, ..self.permit_beyond_lists(host, port, rule) })
    }

    /// It opens a private address only if the policy names that.
    fn permit_beyond_lists(&self, host: &Host, port: u16, rule: Origin) -> Permit {
        let is_listed = matches!(self.decide(host, port), Verdict::Allow(_));
        Permit { granted: !is_listed, ..Permit::guarded(host.clone(), port, rule) }
    }
}
