//! The tokens of well-known services, told by their form.

use std::ops::{Range, RangeInclusive};
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use crate::randomness::looks_random;
use crate::search::Hit;
use crate::{Finding, fingerprint};

/// Every token has this many letters, digits, `-` and `_` in a row.
pub const MIN_RUN: usize = 20;
/// No prefix starts further before that row.
const MAX_LEAD: usize = 32;
/// The longest word in a prefix that is not listed here.
const MAX_LABEL: usize = 10;
const AWS_SECRET_BYTES: usize = 40;

#[derive(Clone, Copy)]
enum Body {
    Hex,
    Base32,
    Alphanumeric,
    /// Letters, digits and these.
    With(&'static [u8]),
    /// Base62, ending in six digits of the CRC-32 of the rest.
    Checked,
}
use Body::*;

const URL_SAFE: Body = With(b"-_");
const DOTTED: Body = With(b"-_.");

/// The service, the prefixes of its tokens, what follows one, and how much of it.
type Form = (&'static str, &'static str, Body, RangeInclusive<usize>);

#[rustfmt::skip]
static FORMS: &[Form] = &[
    ("1Password", "ops_eyJ", With(b"+/-_="), 200..=2000),
    ("age", "AGE-SECRET-KEY-1", Alphanumeric, 58..=58),
    ("Alibaba Cloud", "LTAI", Alphanumeric, 20..=20),
    ("Anthropic", "sk-ant-api03- sk-ant-admin01- sk-ant-oat01- sk-ant-ort01-", URL_SAFE, 32..=200),
    ("Artifactory", "AKCp", Alphanumeric, 69..=69),
    ("Atlassian", "ATATT3", With(b"-_="), 150..=300),
    ("AWS", "AKIA ASIA", Base32, 16..=16),
    ("Brevo", "xkeysib-", With(b"-"), 81..=81),
    ("Buildkite", "bkua_", Hex, 40..=40),
    ("CircleCI", "CCIPAT_", With(b"_"), 60..=70),
    ("Databricks", "dapi", Hex, 32..=32),
    ("DigitalOcean", "dop_v1_ doo_v1_ dor_v1_", Hex, 64..=64),
    ("Docker Hub", "dckr_pat_ dckr_oat_", URL_SAFE, 27..=40),
    ("Doppler", "dp.pt. dp.ct. dp.sa.", Alphanumeric, 40..=44),
    ("Dynatrace", "dt0c01.", With(b"."), 89..=89),
    ("Figma", "figd_", URL_SAFE, 40..=40),
    ("Fly.io", "fo1_", URL_SAFE, 43..=43),
    ("GitHub", "ghp_ gho_ ghu_ ghs_", Checked, 36..=36),
    ("GitHub", "ghr_", Alphanumeric, 36..=76),
    ("GitHub", "github_pat_", With(b"_"), 82..=82),
    ("GitLab", "glpat- gldt- glrt- glptt- gloas-", DOTTED, 20..=300),
    ("Google", "AIza", URL_SAFE, 35..=35),
    ("Google", "GOCSPX-", URL_SAFE, 28..=28),
    ("Google", "ya29.", DOTTED, 50..=2000),
    ("Grafana", "glsa_", With(b"_"), 41..=41),
    ("Grafana", "glc_", With(b"+/="), 32..=400),
    ("Groq", "gsk_", Alphanumeric, 52..=52),
    ("HashiCorp Vault", "hvs. hvb.", URL_SAFE, 24..=300),
    ("Heroku", "HRKU-", URL_SAFE, 36..=70),
    ("Hugging Face", "hf_", Alphanumeric, 34..=34),
    ("LangSmith", "lsv2_pt_ lsv2_sk_", With(b"_"), 43..=43),
    ("Linear", "lin_api_", Alphanumeric, 40..=40),
    ("Netlify", "nfp_", Alphanumeric, 36..=36),
    ("New Relic", "NRAK-", Alphanumeric, 27..=27),
    ("Notion", "ntn_", Alphanumeric, 46..=46),
    ("npm", "npm_", Checked, 36..=36),
    ("OpenAI", "sk-proj- sk-svcacct- sk-admin-", URL_SAFE, 40..=250),
    ("OpenAI", "sk-", Alphanumeric, 48..=48),
    ("OpenRouter", "sk-or-v1-", Hex, 64..=64),
    ("Perplexity", "pplx-", Alphanumeric, 48..=48),
    ("PlanetScale", "pscale_tkn_ pscale_pw_ pscale_oauth_", DOTTED, 32..=64),
    ("Postman", "PMAK-", With(b"-"), 59..=59),
    ("Pulumi", "pul-", Hex, 40..=40),
    ("PyPI", "pypi-AgE", URL_SAFE, 50..=1000),
    ("Replicate", "r8_", Alphanumeric, 37..=37),
    ("RubyGems", "rubygems_", Hex, 48..=48),
    ("SendGrid", "SG.", DOTTED, 66..=66),
    ("Sentry", "sntryu_", Hex, 64..=64),
    ("Sentry", "sntrys_", With(b"+/=_"), 100..=400),
    ("Shopify", "shpat_ shpss_ shpca_ shppa_", Hex, 32..=32),
    ("Slack", "xoxb- xoxp- xoxa- xoxr- xoxs- xoxe- xapp-", With(b"-"), 30..=200),
    ("SonarQube", "squ_ sqp_ sqa_", Hex, 40..=40),
    ("Square", "sq0atp- sq0csp-", URL_SAFE, 22..=43),
    ("Stripe", "sk_live_ rk_live_", Alphanumeric, 24..=250),
    ("Stripe", "whsec_", Alphanumeric, 32..=64),
    ("Supabase", "sbp_", Hex, 40..=40),
    ("Tailscale", "tskey-auth- tskey-api- tskey-client-", With(b"-"), 30..=100),
    ("xAI", "xai-", Alphanumeric, 80..=80),
];

/// Each service with each of its prefixes.
pub fn services() -> impl Iterator<Item = (&'static str, &'static str)> {
    prefixes().map(|(prefix, form)| (form.0, prefix))
}

fn prefixes() -> impl Iterator<Item = (&'static str, &'static Form)> {
    FORMS.iter().flat_map(|form| form.1.split(' ').map(move |prefix| (prefix, form)))
}

/// How much of a value's start it shares with others of its kind.
pub fn public_length(value: &[u8]) -> usize {
    // Only the signature of a JWT is unknown.
    if value.starts_with(b"eyJ")
        && let Some(dot) = memchr::memrchr(b'.', value)
    {
        return dot + 1;
    }
    let known = services().map(|(_, prefix)| prefix).filter(|prefix| value.starts_with(prefix.as_bytes()));
    // Such as `sk-test-`.
    let is_label = |word: &&[u8]| matches!(word, [letters @ .., b'-' | b'_'] if letters.len() <= MAX_LABEL && letters.iter().all(u8::is_ascii_lowercase));
    let labels = value.split_inclusive(|byte| b"-_".contains(byte)).take_while(is_label);
    known.map(str::len).fold(labels.map(<[u8]>::len).sum(), usize::max)
}

/// Finds each prefix, and at the next number the same one backwards.
static FINDER: LazyLock<(Option<AhoCorasick>, Vec<&Form>)> = LazyLock::new(|| {
    let patterns = prefixes().flat_map(|(prefix, _)| [Vec::from(prefix), prefix.bytes().rev().collect()]);
    let finder = AhoCorasick::builder().kind(Some(AhoCorasickKind::DFA)).prefilter(false).build(patterns);
    (finder.ok(), prefixes().map(|(_, form)| form).collect())
});

/// Looks around `run`, a row of such characters. A filler is one of them repeated, which no prefix is.
pub fn find(text: &[u8], run: Range<usize>, is_filler: bool, hits: &mut Vec<Hit>) {
    hits.extend(aws_secret(text, run.start));
    // A prefix outside the row is joined to it by a dot.
    let start =
        if text[..run.start].ends_with(b".") { run.start.saturating_sub(MAX_LEAD) } else { run.start };
    let end = if text[run.end..].starts_with(b".") { text.len().min(run.end + MAX_LEAD) } else { run.end };
    if is_filler && (start..end) == run {
        return;
    }
    let (Some(finder), forms) = &*FINDER else { return };
    for found in finder.find_overlapping_iter(&text[start..end]) {
        let (form, prefix) =
            (forms[found.pattern().as_usize() / 2], start + found.start()..start + found.end());
        let token = if found.pattern().as_usize() % 2 == 0 {
            let before = text[..prefix.start].iter().rev().copied();
            read(form, prefix.len(), before, text[prefix.start..].iter().copied())
                .map(|token| (prefix.start..prefix.start + token.len(), token))
        } else {
            let before = text[prefix.end..].iter().copied();
            read(form, prefix.len(), before, text[..prefix.end].iter().rev().copied())
                .map(|token| (prefix.end - token.len()..prefix.end, token))
        };
        let token = token.filter(|(range, _)| {
            form.0 != "AWS" || !names_a_signer(text, range, found.pattern().as_usize() % 2 == 1)
        });
        hits.extend(token.map(|(range, token)| hit(format!("a token of {}", form.0), range, &token)));
    }
}

fn hit(name: String, range: Range<usize>, token: &[u8]) -> Hit {
    Hit {
        range,
        finding: Finding { name: name.into(), fingerprint: fingerprint(token).into(), known: false },
    }
}

/// A presigned URL and a signed header say whose key signed them, and many downloads are redirected to such URLs.
fn names_a_signer(text: &[u8], id: &Range<usize>, is_reversed: bool) -> bool {
    let mut before = text[id.start.saturating_sub(MAX_LEAD)..id.start].to_vec();
    let mut after = text[id.end..text.len().min(id.end + MAX_LEAD)].to_vec();
    if is_reversed {
        std::mem::swap(&mut before, &mut after);
        before.reverse();
        after.reverse();
    }
    ["Credential=", "AWSAccessKeyId=", "AWS "].iter().any(|lead| before.ends_with(lead.as_bytes()))
        || ["/20", "\\/20", "%2F", "%2f", "%252F"].iter().any(|scope| after.starts_with(scope.as_bytes()))
}

/// An AWS secret key has no prefix, so only the name before it tells.
fn aws_secret(text: &[u8], start: usize) -> Option<Hit> {
    let range = start..start + AWS_SECRET_BYTES;
    let is_symbol = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/".contains(byte);
    let key = text
        .get(range.clone())
        .filter(|key| !text.get(range.end).is_some_and(is_symbol) && key.iter().all(is_symbol))?;
    let before = text[start.saturating_sub(MAX_LEAD)..start].iter().filter(|byte| byte.is_ascii_alphabetic());
    let name = Vec::from_iter(before.map(u8::to_ascii_lowercase));
    let is_named =
        ["secretaccesskey", "awssecretkey", "awssecret"].iter().any(|end| name.ends_with(end.as_bytes()));
    (is_named && looks_issued(key)).then(|| hit("a secret key of AWS".into(), range, key))
}

fn looks_issued(token: &[u8]) -> bool {
    looks_random(token) && !token.windows(7).any(|word| word.eq_ignore_ascii_case(b"example"))
}

/// `before` runs away from the token, and `text` through it.
fn read(
    (_, _, body, lengths): &Form,
    prefix: usize,
    mut before: impl Iterator<Item = u8>,
    text: impl Iterator<Item = u8>,
) -> Option<Vec<u8>> {
    let (last, second_last) = (before.next(), before.next());
    let is_checked = matches!(body, Checked);
    // Without a checksum, a prefix in the middle of a word is chance.
    if !is_checked && last.is_some_and(|byte| byte.is_ascii_alphanumeric()) && second_last != Some(b'\\') {
        return None;
    }
    let more = if let With(more) = body { *more } else { b"" };
    let inside =
        |(at, byte): &(usize, u8)| *at < prefix || byte.is_ascii_alphanumeric() || more.contains(byte);
    let mut token = Vec::with_capacity(prefix + lengths.start() + 2);
    token.extend(
        text.enumerate()
            .take_while(inside)
            .map(|(_, byte)| byte)
            .take(prefix + lengths.end() + if is_checked { 0 } else { 2 }),
    );
    // A sentence's full stop.
    token.pop_if(|last| *last == b'.');
    let rest = token.get(prefix..).filter(|rest| lengths.contains(&rest.len()))?;
    let fits = match body {
        Checked => has_checksum(rest),
        Hex => rest.iter().all(u8::is_ascii_hexdigit),
        Base32 => rest.iter().all(|byte| matches!(byte, b'A'..=b'Z' | b'2'..=b'7')),
        Alphanumeric => true,
        // A name in code has only short words, or real ones.
        With(_) => {
            rest.split(|byte| !byte.is_ascii_alphanumeric()).any(|word| word.len() >= 8 && looks_random(word))
        }
    };
    (fits && looks_issued(rest)).then_some(token)
}

fn has_checksum(rest: &[u8]) -> bool {
    const DIGITS: &[u8] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    let (random, checksum) = rest.split_at(rest.len() - 6);
    let mut crc = flate2::Crc::new();
    crc.update(random);
    let digit = |byte| DIGITS.iter().position(|digit| digit == byte).unwrap_or(0) as u64;
    checksum.iter().fold(0, |number, byte| number * 62 + digit(byte)) == u64::from(crc.sum())
}
