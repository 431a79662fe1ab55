//! The verdict on each action of a call, from the `[[git]]` rules or else from the user.

use policy::{ApiScope, Change, GitVerdict, Origin, Preset, Repository};

use super::Call;
use super::action::{Action, Subject};
use super::limits::MAX_SHOWN_TITLE_CHARS;
use super::lookup::{Located, Lookup};
use crate::event::Kind;
use crate::git::GitGate;
use crate::git::commands::is_ref_name;
use crate::prompt::{Details, Prompt};
use crate::refusal::{Reason, Refusal, place};
use crate::run::destination::Destination;

/// What the policy says of an action that it does not refuse.
enum Verdict {
    Allow(Option<Origin>),
    Ask(Box<Question>),
}

struct Question {
    prompt: Prompt,
    /// Completes "it would ...".
    what: String,
}

/// Judges the actions of one call.
pub struct Judge<'a> {
    pub call: &'a Call,
    pub git: &'a GitGate,
    pub to: &'a Destination,
    /// The forge's folder on its server.
    pub folder: &'a str,
    /// The credential is bound to some paths only, so the policy has said what it may read.
    pub has_paths: bool,
}

fn shortened(text: &str) -> String {
    let short: String = text.chars().take(MAX_SHOWN_TITLE_CHARS).collect();
    if short.len() < text.len() { short + "…" } else { short }
}

/// Whether a rule can spell the name, with no wildcard or escape in it.
fn is_plain(name: &str) -> bool {
    name.chars().all(|c| c.is_ascii_alphanumeric() || "/._-+:~".contains(c))
}

fn rule_text(repository: &Repository, line: &str) -> Option<String> {
    is_plain(&repository.to_string()).then(|| format!("[[git]]\nrepo = \"{repository}\"\n{line}\n"))
}

impl Judge<'_> {
    /// Gives a rule that allowed the call. Nothing is asked about its actions if any of them is refused.
    pub async fn all(&self, actions: &[Action], mut lookup: Lookup<'_>) -> Result<Option<Origin>, Refusal> {
        for action in actions {
            if let Action::Administer(what) = action {
                let detail = format!("{} reaches secrets, keys, hooks or settings", shortened(what));
                return Err(Refusal::new(Reason::Forge, detail));
            }
            if !action.only_reads() && self.call.is_read_only && self.is_unrestricted() {
                return Err(read_only());
            }
        }
        // A lookup uses the login too. A read by name has a question of its own.
        if !actions.iter().all(|it| matches!(it, Action::Read(Subject::Path(_)) | Action::Browse(_))) {
            self.settle(vec![self.first_use()]).await?;
        }
        let mut verdicts = Vec::new();
        for action in actions {
            verdicts.push(self.one(action, &mut lookup).await?);
        }
        self.settle(verdicts).await
    }

    /// Asks whether git may use the login. The push gate keeps it from repositories that are not the user's.
    pub async fn git_login(&self, repository: &Repository) -> Result<(), Refusal> {
        if self.git.knows_repository(repository) {
            self.settle(vec![self.read(repository)?]).await?;
        }
        Ok(())
    }

    async fn settle(&self, verdicts: Vec<Verdict>) -> Result<Option<Origin>, Refusal> {
        let (mut allowed_by, mut asked) = (None, Vec::new());
        for verdict in verdicts {
            let Question { prompt, what } = match verdict {
                Verdict::Allow(rule) => {
                    allowed_by = allowed_by.or(rule);
                    continue;
                }
                Verdict::Ask(question) => *question,
            };
            let key = (prompt.subject.clone(), prompt.summary.clone());
            if asked.contains(&key) {
                continue;
            }
            let rule = prompt.always.as_ref().map(|rule| rule.trim_end().replace('\n', " / "));
            self.to.run.ask(prompt).await.map_err(|why| match rule {
                Some(rule) => {
                    Refusal::new(Reason::Git, format!("it would {what} without the rule `{rule}`, and {why}"))
                }
                None => {
                    Refusal::new(Reason::Forge, format!("it would {what}, which needs approval, and {why}"))
                }
            })?;
            asked.push(key);
            allowed_by = Some(Origin::named("prompt"));
        }
        Ok(allowed_by)
    }

    /// The user has given the jail this credential, and no rule has `api` to narrow it.
    fn is_unrestricted(&self) -> bool {
        self.call.login.is_none() && self.to.run.policy().api_rule_on(&self.call.site, self.to.port).is_none()
    }

    fn is_own_folder(&self) -> bool {
        let is_below = |remote: &Repository| remote.path().starts_with(&format!("{}/", self.folder));
        self.folder.is_empty() || self.remotes().iter().any(is_below)
    }

    fn repository(&self, located: &Located) -> Option<Repository> {
        // A repository's name is taken without `.git` and `~/`, which an API does not drop.
        let path = format!("{}/{}", self.folder, located.path);
        let repository = Repository::new(&self.call.site, self.to.port, &path)?;
        repository.path().eq_ignore_ascii_case(&path).then_some(repository)
    }

    async fn one(&self, action: &Action, lookup: &mut Lookup<'_>) -> Result<Verdict, Refusal> {
        let policy = self.to.run.policy();
        let (located, name) = match action {
            // Below another folder than the forge's own, the path could be that of a file in some repository.
            Action::Overview if !self.is_own_folder() => return Ok(self.browse(self.folder)),
            Action::Overview | Action::Administer(_) => return Ok(Verdict::Allow(None)),
            Action::Browse(what) => return Ok(self.browse(what)),
            Action::Read(Subject::Node(_) | Subject::Numbered(_))
                if self.is_unrestricted() && !policy.has_git_rule(&self.call.site, self.to.port) =>
            {
                return Ok(Verdict::Allow(None));
            }
            Action::Other(None, _) => (None, None),
            Action::Read(subject)
            | Action::Upload(subject)
            | Action::Write { subject, .. }
            | Action::Other(Some(subject), _) => (lookup.locate(subject).await?, None),
            Action::Push { subject, name, .. } => match lookup.resolve_ref(subject, name).await? {
                Some(resolved) => resolved,
                None => return Ok(Verdict::Allow(None)),
            },
        };
        let repository = located.as_ref().and_then(|located| self.repository(located));
        let is_own = repository.as_ref().is_some_and(|it| self.git.knows_repository(it));
        if !action.only_reads() && self.call.is_read_only && !is_own {
            return Err(read_only());
        }
        let is_pull_request = located.as_ref().is_some_and(|it| it.is_pull_request);
        let own_title = located.and_then(|it| it.title);
        Ok(match (action, &repository) {
            (Action::Read(_), Some(repository)) => self.read(repository)?,
            (Action::Read(_), None) => self.browse("something that is in no known repository"),
            (Action::Write { scope, what, title, .. }, Some(repository)) => {
                let scope = scope.unwrap_or(if is_pull_request { ApiScope::Pulls } else { ApiScope::Issues });
                let rule = policy.allows_api(repository, scope);
                if rule.is_some() || is_own && self.is_unrestricted() {
                    return Ok(Verdict::Allow(rule.cloned()));
                }
                let mut question = self.change(what, Some(repository), &[own_title, title.clone()]);
                question.prompt.subject = format!("forge {repository} {scope}");
                question.prompt.always = rule_text(repository, &format!("api = [\"{scope}\"]"));
                Verdict::Ask(question)
            }
            (Action::Push { change, what, .. }, Some(repository)) => self.push(
                repository,
                name.filter(|name| is_ref_name(name)),
                *change,
                (what.as_str(), own_title),
            )?,
            (Action::Upload(_), repository) => {
                match repository.as_ref().and_then(|it| policy.allows_upload(it, None)) {
                    Some(rule) => Verdict::Allow(Some(rule.clone())),
                    None => Verdict::Ask(self.change("store a git object", repository.as_ref(), &[])),
                }
            }
            (Action::Write { what, .. } | Action::Push { what, .. } | Action::Other(_, what), repository) => {
                Verdict::Ask(self.change(what, repository.as_ref(), &[own_title]))
            }
            (Action::Overview | Action::Browse(_) | Action::Administer(_), _) => Verdict::Allow(None),
        })
    }

    fn push(
        &self,
        repository: &Repository,
        name: Option<String>,
        change: Change,
        (what, title): (&str, Option<String>),
    ) -> Result<Verdict, Refusal> {
        let Some(name) = name.filter(|name| name.starts_with("refs/")) else {
            let what = format!("{what}, changing a ref whose name is not clear,");
            return Ok(Verdict::Ask(self.change(&what, Some(repository), &[title])));
        };
        let moves_tag = change == Change::FastForward && name.starts_with("refs/tags/");
        let change = if moves_tag { Change::Force } else { change };
        let (label, key) = match change {
            Change::Create | Change::FastForward => (name.clone(), None),
            Change::Delete => (format!("{name} (delete)"), Some("delete")),
            Change::Force | Change::Unknown => (format!("{name} (force)"), Some("force")),
        };
        match self.to.run.policy().decide_push(repository, &name, change) {
            GitVerdict::Allow(rule) => Ok(Verdict::Allow(Some(rule.clone()))),
            GitVerdict::Deny(rule) => {
                let key = key.unwrap_or_default();
                let detail = format!("it is a push to {repository} of {label}, which needs {key} = true");
                Err(Refusal { rule: Some(rule.clone()), ..Refusal::new(Reason::Git, detail) })
            }
            GitVerdict::Uncovered => {
                let mut question =
                    self.change(&format!("{what}, as a push to {label},"), Some(repository), &[title]);
                let Prompt { always, details, .. } = &mut question.prompt;
                let can_save = key.is_none() && is_plain(&name);
                *always = rule_text(repository, &crate::git::saved_push(&[&name])).filter(|_| can_save);
                details.warnings.extend(key.map(|_| "this push can remove commits from the remote".into()));
                details.refs = vec![label];
                Ok(Verdict::Ask(question))
            }
        }
    }

    fn read(&self, repository: &Repository) -> Result<Verdict, Refusal> {
        let policy = self.to.run.policy();
        if let Some(rule) = policy.allows_api(repository, ApiScope::Read) {
            return Ok(Verdict::Allow(Some(rule.clone())));
        }
        if let GitVerdict::Deny(rule) = policy.decide_fetch(&self.call.site, self.to.port, Some(repository)) {
            return Err(Refusal::unfetchable(rule));
        }
        let remotes = self.remotes();
        Ok(match remotes.contains(repository) {
            _ if self.is_unrestricted() => Verdict::Allow(None),
            true => self.preset().map_or_else(|| self.ask_to_read(&remotes), |it| Verdict::Allow(Some(it))),
            false => self.ask_to_read(std::slice::from_ref(repository)),
        })
    }

    /// Whether the login may be used at all.
    fn first_use(&self) -> Verdict {
        let granted = self
            .to
            .run
            .policy()
            .api_rule_on(&self.call.site, self.to.port)
            .cloned()
            .or_else(|| self.preset());
        match granted.is_some() || self.call.login.is_none() {
            true => Verdict::Allow(granted),
            false => self.ask_to_read(&self.remotes()),
        }
    }

    /// The preset for reading this forge, which includes the project's own repositories.
    fn preset(&self) -> Option<Origin> {
        self.to.run.policy().preset(match self.call.site.name()? {
            "github.com" => Preset::Github,
            "gitlab.com" => Preset::Gitlab,
            _ => return None,
        })
    }

    fn remotes(&self) -> Vec<Repository> {
        self.git.project.as_ref().map(|project| project.remotes_on(&self.call.site)).unwrap_or_default()
    }

    fn ask_to_read(&self, repositories: &[Repository]) -> Verdict {
        let names = Vec::from_iter(repositories.iter().map(ToString::to_string)).join(", ");
        let what =
            if names.is_empty() { format!("your profile at {}", self.call.site) } else { names.clone() };
        let mut question = self.reading(&what);
        let Prompt { summary, details, always, .. } = &mut question.prompt;
        *summary += " Changes still ask.";
        details.repository = Some(names).filter(|names| !names.is_empty());
        details.warnings.push(match repositories.iter().all(|it| self.git.knows_repository(it)) {
            true => "a GraphQL query can follow links from there to whatever the login may read".into(),
            false => "it is not a remote of this project".into(),
        });
        let rules: Option<String> =
            repositories.iter().map(|it| rule_text(it, r#"api = ["read"]"#)).collect();
        *always = rules.filter(|rules| !rules.is_empty());
        Verdict::Ask(question)
    }

    fn browse(&self, what: &str) -> Verdict {
        if self.is_unrestricted() || self.has_paths {
            return Verdict::Allow(None);
        }
        let mut question = self.reading(&format!("{} at {}", shortened(what), self.call.site));
        question.prompt.details.warnings.push("this reaches beyond the project's repository".into());
        Verdict::Ask(question)
    }

    /// One command takes several requests to read, so a yes holds for the run, as it does for a secret.
    fn reading(&self, what: &str) -> Box<Question> {
        let label = self.call.login.as_ref().map(|held| &held.login.label);
        let with = label.map(|label| format!(" with your {label}")).unwrap_or_default();
        let prompt =
            Prompt { kind: Kind::Secret, shared: true, ..self.prompt(format!("Read {what}{with}?")) };
        Box::new(Question { prompt, what: format!("read {what}{with}") })
    }

    fn change(
        &self,
        what: &str,
        repository: Option<&Repository>,
        titles: &[Option<String>],
    ) -> Box<Question> {
        let site = place(&self.call.site, self.to.port);
        let place = repository.map_or(format!("at {site}, in no known repository"), |it| format!("in {it}"));
        let what = format!("{} {place}", shortened(what));
        let titles =
            String::from_iter(titles.iter().flatten().map(|title| format!(": {:?}", shortened(title))));
        let mut prompt = self.prompt(format!("Let it {what}{titles}?"));
        prompt.details.repository = repository.map(ToString::to_string);
        if repository.is_some_and(|it| !self.git.knows_repository(it)) {
            prompt.details.warnings.push("it is not a remote of this project".into());
        }
        Box::new(Question { prompt, what })
    }

    fn prompt(&self, summary: String) -> Prompt {
        let (host, port) = (Some(self.to.host.to_string()), Some(self.to.port));
        let secret = self.call.login.as_ref().map(|held| held.login.name.clone());
        Prompt {
            kind: Kind::Http,
            subject: format!("forge {summary}"),
            summary,
            details: Details { host, port, secret, ..Details::default() },
            implies: Vec::new(),
            shared: false,
            always: None,
        }
    }
}

fn read_only() -> Refusal {
    Refusal::new(Reason::ReadOnly, "the host is in network.read_only, and this call would change something")
}
