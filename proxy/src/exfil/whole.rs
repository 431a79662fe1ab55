//! The search of a body that is held whole. One with a `Content-Encoding` is opened once, for all its checks.

use bytes::Bytes;
use scan::Keep;

use super::body::PLACE;
use super::stream_scan::StreamScan;
use super::{Remedy, ScanContext, model};
use crate::decide::provider_fetch::ProviderFetchCheck;
use crate::limits::MAX_BUFFER_BYTES;
use crate::message::coding::{self, Coding, Wrapper};
use crate::refusal::Refusal;

/// All that the search needs, so that it can move to another thread.
pub struct WholeScan {
    pub scan_context: ScanContext,
    pub coding: Option<Coding>,
    pub remedy: Remedy,
    /// For a request to a model, which is read for the hosts that it names while it lies open.
    pub fetch_check: Option<ProviderFetchCheck>,
}

impl WholeScan {
    /// Returns what to send in place of `sent`.
    pub fn strip(mut self, sent: Bytes) -> Result<Bytes, Refusal> {
        let Some(coding) = self.coding else {
            // This copies nothing, since nobody else holds the body.
            let mut plain = Vec::from(sent);
            return self.strip_plain(&mut plain).map(|_| plain.into());
        };
        let Ok(mut plain) = coding::decode(coding, sent.clone()) else { return self.pass_unopened(sent) };
        let wraps = self.strip_plain(&mut plain)? || self.has_secret_beside_text(coding, &sent)?;
        Ok(if wraps { Wrapper::new(coding).wrap_whole(plain) } else { sent })
    }

    /// Returns whether `plain` changed.
    fn strip_plain(&mut self, plain: &mut [u8]) -> Result<bool, Refusal> {
        let changed = match self.remedy {
            Remedy::OnlyStrip => model::strip(&mut self.scan_context, plain, PLACE)?,
            remedy => self.scan_context.clean(plain, PLACE, remedy)?,
        };
        self.fetch_check.iter().try_for_each(|check| check.message(plain)).map(|()| changed)
    }

    /// A body that is too large to open, or broken, can go only as it is.
    fn pass_unopened(self, sent: Bytes) -> Result<Bytes, Refusal> {
        let mut stream_scan = StreamScan::new(self.scan_context, PLACE, self.remedy, self.coding);
        stream_scan.scan(sent.clone(), Some(Keep::Nothing))?;
        stream_scan.finish()?;
        self.fetch_check.map_or(Ok(sent), |_| Err(ProviderFetchCheck::undecodable()))
    }

    /// A coding has room for more than the text, such as a file's name. Wrapping the text again drops that, which is
    /// done for a model. Any other request is refused.
    fn has_secret_beside_text(&mut self, coding: Coding, sent: &[u8]) -> Result<bool, Refusal> {
        if self.remedy != Remedy::OnlyStrip {
            return self.scan_context.clean(&mut sent.to_vec(), PLACE, Remedy::Refuse);
        }
        let mut stream = self.scan_context.stream().without_opening(coding);
        let pushed = sent.chunks(MAX_BUFFER_BYTES).try_for_each(|piece| stream.push(piece).map(drop));
        let out = pushed.and_then(|()| stream.release(Keep::Nothing));
        Ok(self.scan_context.admit(&mut stream, out, PLACE, Remedy::Refuse).is_err())
    }
}
