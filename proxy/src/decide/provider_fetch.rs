//! Holds a request to a model until the policy has seen which hosts it names.

use std::sync::Arc;

use hyper::header::HeaderMap;
use policy::{Api, ProviderFetchRefusal};

use crate::long_work::{Cost, off_thread};
use crate::message::body::RequestBody;
use crate::message::coding::{declared, decode};
use crate::refusal::{Reason, Refusal};
use crate::run::RunState;

/// Checks the hosts that a request would have a model's provider connect to.
#[derive(Clone)]
pub struct ProviderFetchCheck {
    pub run: Arc<RunState>,
    apis: Vec<Api>,
}

impl ProviderFetchCheck {
    /// For a request that carries a secret, or goes to a model.
    pub fn at(run: &Arc<RunState>, path: &str) -> Option<Self> {
        let apis = run.policy().apis_at(path);
        (!apis.is_empty()).then(|| Self { run: run.clone(), apis })
    }

    /// Checks a request's body, unless the search for secrets has done so while it had it open.
    pub async fn body(&self, headers: &HeaderMap, body: &mut RequestBody) -> Result<(), Refusal> {
        let sent = body.gather(&self.run.gather_slots).await?;
        if sent.is_empty() || body.is_fetch_checked {
            return Ok(());
        }
        let (check, length) = (self.clone(), sent.len());
        match declared(headers).map_err(|_| Self::undecodable())? {
            None => off_thread(Cost::of_reading(length), move || check.message(&sent)).await,
            Some(coding) => {
                let open = move || decode(coding, sent).map_err(|_| Self::undecodable());
                off_thread(Cost::of_opening(length), move || check.message(&open()?)).await
            }
        }
    }

    pub fn undecodable() -> Refusal {
        let detail = "its body cannot be decompressed, so the hosts that it names cannot be checked";
        Refusal::new(Reason::ProviderFetch, detail)
    }

    pub fn message(&self, json: &[u8]) -> Result<(), Refusal> {
        let refusal = |ProviderFetchRefusal { detail, rule, quiet }| Refusal {
            quiet,
            rule: Some(rule),
            ..Refusal::new(Reason::ProviderFetch, detail)
        };
        self.run.policy().check_provider_fetch(&self.apis, json).map_err(refusal)
    }
}
