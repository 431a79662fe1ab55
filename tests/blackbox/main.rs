//! Tests of the shipped binary, each in a world of its own. docs/testing.md describes the world.

#![allow(dead_code, unused_imports)]

mod world;

mod fixtures;
