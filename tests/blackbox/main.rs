//! Tests of the shipped binary, each in a world of its own. docs/testing.md describes the world.

mod world;

mod agent;
mod aws;
mod claude;
mod clients;
mod codex;
mod company;
mod credentials;
mod dotfiles;
mod fail_closed;
mod files;
mod fixtures;
mod foreign_keys;
mod gemini;
mod homes;
mod http;
mod localhost;
mod logins;
mod network;
mod opencode;
mod overlaps;
mod packages;
mod places;
mod policy;
mod presets;
mod process;
mod profiles;
mod prompts;
mod protocols;
mod provider_fetch;
mod rules;
mod scrub;
mod side_doors;
mod sources;
mod terminal;
