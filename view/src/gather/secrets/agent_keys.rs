//! Puts a placeholder where an agent looks for a key that is not plain text: behind a command, or in an encrypted file.

use anyhow::Result;
use jail::Node;
use policy::{Part, Policy};

use crate::View;
use credentials::secrets::{Secrets, SourceFile, gemini_store, key_helper};

impl View<'_> {
    /// Comes after the settings files are redacted and the other sources are covered.
    pub(super) fn cover_agent_key(
        &mut self,
        file: &SourceFile,
        secrets: &Secrets,
        policy: &Policy,
    ) -> Result<()> {
        let placeholder = secrets.in_variable(&file.secret).map(|held| &*held.placeholder);
        match (&file.part, placeholder) {
            (Part::Command(pointer), Some(placeholder)) => {
                self.replace_command(file, pointer, placeholder, policy)
            }
            (Part::GeminiKey, _) => {
                let stub = placeholder.and_then(gemini_store::stub);
                self.requests.mask(&file.path);
                if let Some(contents) = stub {
                    self.home_layer.replace_copy(&file.path, None)?;
                    self.requests.put(&file.path, Node::File { mode: 0o600, contents });
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// The jail's version of the settings gets a command that prints the placeholder.
    fn replace_command(
        &mut self,
        file: &SourceFile,
        pointer: &str,
        placeholder: &str,
        policy: &Policy,
    ) -> Result<()> {
        let real = file.json().unwrap_or_default();
        let Some(command) = real.pointer(pointer).and_then(|command| command.as_str()) else { return Ok(()) };
        for path in key_helper::files_with_keys(command, self.places, policy) {
            // What is shown in an edited form, such as ~/.bashrc, has lost its keys already.
            if self.requests.shows_unchanged(&path) && !self.shown.contains(&path) {
                self.requests.mask(&path);
            }
        }
        let edit = |text: &[u8]| {
            let mut settings = host::json::parse_json(text)?;
            *settings.pointer_mut(pointer)? = format!("echo {placeholder}").into();
            Some(format!("{settings:#}\n").into_bytes())
        };
        self.home_layer.edit_copy(&file.path, |copy| edit(copy).unwrap_or_else(|| copy.into()))?;
        let unchanged = file.contents.as_deref().filter(|_| self.requests.shows_unchanged(&file.path));
        let shown = self.requests.replacement_at(&file.path).or(unchanged);
        // In an empty home the agent still needs to be told of the command.
        let alone = || super::source_files::only_branch(&real, pointer, &format!("echo {placeholder}"));
        if let Some(contents) = shown.and_then(edit).or_else(|| Some(alone()?.to_string().into())) {
            self.requests.put(&file.path, Node::File { mode: 0o600, contents });
        }
        Ok(())
    }
}
