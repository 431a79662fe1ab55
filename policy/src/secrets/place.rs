//! Where in a request a secret may stand: the keys of `[secret.NAME]` that say so.

use std::fmt;

use crate::error::Error;
use crate::reader::node::TomlNode;
use crate::reader::values::values;
use crate::secrets::aws::AwsPart;

/// These route or frame a request, so a key in one would change its meaning.
const STRUCTURAL_HEADERS: [&str; 6] =
    ["host", "content-length", "transfer-encoding", "connection", "upgrade", "te"];

/// The places in a request where a placeholder is replaced by its secret.
#[derive(Clone, Debug, Default)]
pub struct Places {
    /// Names of headers, in lower case.
    pub headers: Vec<String>,
    /// Names of query parameters.
    pub query: Vec<String>,
    /// Starts of a path, right after which the secret may end a segment.
    pub path_prefixes: Vec<String>,
    /// Fields of a form or of a JSON object.
    pub fields: Vec<Field>,
    /// The name that goes with the secret in Basic credentials.
    pub user: Option<String>,
    /// Whether credentials that are not the user's may go to the bound hosts.
    pub other_keys: bool,
    /// Its part in AWS signatures. It then has no header and no parameter.
    pub aws: Option<AwsPart>,
    /// Whole values of `headers`, as the user wrote them around the placeholder. No key of a policy sets these.
    pub lines: Vec<String>,
    /// Whether it may be any segment of the path. No key of a policy sets this.
    pub in_path: bool,
}

/// A field in the body of a POST. It counts on one path only, since another may store whatever it is sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    /// The request's whole path.
    pub path: String,
    /// The field's name.
    pub name: String,
}

impl Places {
    pub(crate) fn parse(
        name: &str,
        [header, query, path_prefix, field, user, other_keys, aws]: [TomlNode; 7],
    ) -> Result<Self, Error> {
        let mut places = Self {
            headers: values(header.list(header_name)?),
            query: values(query.list(parameter_name)?),
            path_prefixes: values(path_prefix.list(plain_path)?),
            fields: values(field.list(field_on_path)?),
            user: user.optional(user_name)?.map(|entry| entry.value),
            other_keys: other_keys.optional(allows)?.is_some_and(|entry| entry.value),
            aws: aws.optional(AwsPart::parse)?.map(|entry| entry.value),
            ..Self::default()
        };
        if [&places.headers, &places.query, &places.path_prefixes].iter().all(|it| it.is_empty())
            && places.fields.is_empty()
        {
            if let Some(empty) = [header, query, path_prefix, field].iter().find(|node| node.value.is_some())
            {
                return Err(empty.error(format!("`{}` is empty; name one, or remove the key", empty.key)));
            }
            places.aws = places.aws.or(AwsPart::in_variable(name));
            places.headers.extend(places.aws.is_none().then(|| "authorization".into()));
        } else if places.aws.is_some() {
            return Err(aws.error(
                "an AWS key goes into signatures only; remove `header`, `query`, `path_prefix` and `field`",
            ));
        }
        if places.user.is_some() && !places.has_header("authorization") {
            return Err(user.error("`user` is for Basic credentials; add \"authorization\" to `header`"));
        }
        Ok(places)
    }

    /// For a table that has no other key than `header`.
    pub(crate) fn in_headers(header: TomlNode) -> Result<Self, Error> {
        let absent = TomlNode { value: None, ..header };
        Self::parse("", [header, absent, absent, absent, absent, absent, absent])
    }

    /// Whether each place of `other` is one of these.
    pub fn include(&self, other: &Self) -> bool {
        self.aws == other.aws
            && other.headers.iter().all(|name| self.has_header(name))
            && other.query.iter().all(|name| self.query.contains(name))
            && other.path_prefixes.iter().all(|prefix| self.path_prefixes.contains(prefix))
            && other.fields.iter().all(|field| self.fields.contains(field))
    }

    /// Whether the secret may stand in this header, whose name is in lower case.
    pub fn has_header(&self, name: &str) -> bool {
        self.headers.iter().any(|header| header == name)
    }
}

impl fmt::Display for Places {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { headers, query, path_prefixes, fields, user, other_keys, aws, .. } = self;
        let headers = headers.iter().map(|name| format!("the {name} header"));
        let query = query.iter().map(|name| format!("the query parameter {name}"));
        let in_path = path_prefixes.iter().map(|prefix| format!("the path, after {prefix}"));
        let fields =
            fields.iter().map(|Field { path, name }| format!("the field {name} of a POST to {path}"));
        out.write_str(&Vec::from_iter(headers.chain(query).chain(in_path).chain(fields)).join(" or "))?;
        out.write_str(match aws {
            Some(AwsPart::SecretKey) => "AWS signatures, with its key id and session token",
            Some(_) => "signed AWS requests",
            None => "",
        })?;
        if let Some(user) = user {
            write!(out, " as the user {user}")?;
        }
        if *other_keys {
            out.write_str(", letting anyone else's keys through as well")?;
        }
        Ok(())
    }
}

fn is_word(text: &str, punctuation: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

pub(crate) fn header_name(text: &str) -> Result<String, String> {
    let name = text.trim().to_ascii_lowercase();
    if !is_word(&name, "-_.") || STRUCTURAL_HEADERS.contains(&&*name) {
        return Err(format!("`{name}` cannot carry a secret; give a header's name alone, such as x-api-key"));
    }
    Ok(name)
}

fn parameter_name(text: &str) -> Result<String, String> {
    let text = text.trim();
    match is_word(text, "-_.$[]") {
        true => Ok(text.into()),
        false => Err(format!("`{text}` cannot carry a secret; give a parameter's name alone, such as key")),
    }
}

/// It is compared byte for byte, so it may have nothing that a server would decode or tidy away.
fn plain_path(text: &str) -> Result<String, String> {
    let path = text.trim();
    match is_word(path, "/-_.~:@") && crate::matching::path::normalise(path).is_some() {
        true => Ok(path.into()),
        false => {
            Err(format!("`{path}` is not a plain path; start with / and use letters, digits and /-_.~:@"))
        }
    }
}

fn field_on_path(text: &str) -> Result<Field, String> {
    match Vec::from_iter(text.split_whitespace())[..] {
        [path, name] => Ok(Field { path: plain_path(path)?, name: parameter_name(name)? }),
        _ => Err(format!(
            "`{text}` is not a path and a field; write both, as in \"/oauth/token client_secret\""
        )),
    }
}

/// The name is written into a shell command for git, so it holds no quote or backslash.
fn user_name(text: &str) -> Result<String, String> {
    let text = text.trim();
    match is_word(text, "-_.@+$~=") {
        true => Ok(text.into()),
        false => Err(format!("`{text}` is not a user name; use letters, digits and -_.@+$~=")),
    }
}

pub(crate) fn allows(text: &str) -> Result<bool, String> {
    match &*text.trim().to_ascii_lowercase() {
        "allow" => Ok(true),
        "deny" => Ok(false),
        _ => Err(r#"write "deny" or "allow""#.into()),
    }
}
