//! The paths of home that are known to hold credentials, and are hidden by default.

use std::path::Path;

/// Relative to home.
#[rustfmt::skip]
pub(crate) const HIDDEN: &[&str] = &[
    // Keys, keyrings and password stores
    ".ssh", ".gnupg", ".pki", ".password-store", ".passage", ".1password", ".op", ".vault-token", ".keychain",
    ".local/share/keyrings", ".local/share/kwalletd", ".local/share/gopass", ".local/share/python_keyring",
    ".local/share/pki", ".local/share/mkcert", ".local/share/rbw", ".config/op", ".config/1Password", ".config/Bitwarden",
    ".config/Bitwarden CLI", ".config/keepassxc", ".config/sops", ".config/age", ".gnome2/keyrings", ".Xauthority",
    // Clouds, clusters and databases
    ".aws", ".azure", ".oci", ".kube", ".minikube", ".talos", ".boto", ".s3cfg", ".gsutil", ".databrickscfg", ".fly",
    ".wrangler", ".cloudflared", ".pulumi/credentials.json", ".terraform.d/credentials.tfrc.json", ".config/gcloud",
    ".config/doctl", ".config/hcloud", ".config/rclone", ".config/netlify", ".config/stripe", ".config/.wrangler",
    ".config/openstack", ".config/configstore", ".local/share/com.vercel.cli", ".pgpass", ".my.cnf", ".mylogin.cnf",
    ".docker/key.pem", ".docker/machine", ".docker/trust", ".docker/contexts/tls", ".dockercfg",
    ".config/containers/auth.json", ".config/helm/registry",
    // Forges and package managers
    ".netrc", ".authinfo", ".git-credentials", ".git-credential-cache", ".gitcookies", ".config/git/credentials",
    ".config/gh/hosts.yml", ".config/glab-cli", ".config/hub", ".config/tea", ".subversion/auth", ".cargo/credentials",
    ".cargo/credentials.toml", ".gem/credentials", ".local/share/gem/credentials", ".composer/auth.json",
    ".config/composer/auth.json", ".config/pypoetry/auth.toml", ".local/share/uv/credentials", ".ivy2/.credentials",
    ".m2/settings-security.xml", ".cache/huggingface/token", ".cache/huggingface/stored_tokens", ".kaggle", ".env",
    // Agents' logins
    ".claude/.credentials.json", ".claude/backups", ".claude/ide", ".claude/session-env", ".claude/shell-snapshots",
    ".claude.json.backup", ".codex/auth.json", ".codex/shell_snapshots", ".gemini/oauth_creds.json", ".gemini/.env",
    ".gemini/mcp-oauth-tokens.json", ".local/share/opencode/auth.json", ".local/share/opencode/mcp-auth.json",
    ".codex/.credentials.json", ".gemini/gemini-credentials.json", ".gemini/a2a-oauth-tokens.json", ".pi/agent/auth.json",
    ".config/anthropic", ".copilot/config.json", ".config/github-copilot", ".config/cursor/auth.json", ".mcp-auth",
    ".pi/agent/mcp-auth.json", ".pi/agent/oauth.json", ".pi/agent/oauth.json.migrated", ".copilot/mcp-oauth-config",
    ".copilot/mcp-secrets", ".copilot/ide", ".copilot/servers",
    // Browsers, and programs that keep sessions as browsers do
    ".mozilla", ".librewolf", ".thunderbird", ".cache/mozilla", ".cache/google-chrome", ".cache/chromium",
    ".config/mozilla", ".config/google-chrome", ".config/google-chrome-beta", ".config/google-chrome-unstable",
    ".config/chromium", ".config/BraveSoftware", ".config/microsoft-edge", ".config/vivaldi", ".config/opera",
    ".config/Slack", ".config/discord", ".config/Signal", ".config/Code/User/globalStorage",
    ".config/Cursor/User/globalStorage", ".var/app", "snap/firefox", "snap/chromium",
    // Copies of the above: dotfile managers', and those of jails that were started with another state folder
    ".local/share/chezmoi", ".config/chezmoi", ".local/share/yadm/repo.git", ".local/state/egressjail",
    // Histories
    ".bash_history", ".zsh_history", ".zhistory", ".sh_history", ".history", ".histfile", ".python_history",
    ".node_repl_history", ".psql_history", ".mysql_history", ".sqlite_history", ".rediscli_history", ".viminfo",
    ".local/share/fish/fish_history", ".local/share/atuin", ".config/zsh/.zsh_history", ".config/nushell/history.txt",
];

/// Whether a path, relative to home, is hidden by default.
pub fn is_credential(path: &Path) -> bool {
    starts_with_any(path, HIDDEN)
}

/// Whether `path` is or lies in one of `list`. Comparing bytes first rules out nearly all of them at little cost.
pub(crate) fn starts_with_any(path: &Path, list: &[&str]) -> bool {
    let first = path.iter().next().unwrap_or_default().as_encoded_bytes();
    list.iter().any(|known| known.as_bytes().starts_with(first) && path.starts_with(known))
}
