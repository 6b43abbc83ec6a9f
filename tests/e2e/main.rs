//! What users see: each test runs the program on files of its own, in one test binary.
#![allow(dead_code, unused_imports)]

mod definitions;
mod harness;
mod jobs;
mod layers;
mod recipes;
mod remote;
mod source;
mod targets;
mod wheels;
