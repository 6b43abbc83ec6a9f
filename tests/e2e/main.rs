//! What users see: each test runs the program on files of its own, in one test binary.

mod definitions;
mod harness;
mod jobs;
mod layers;
mod manual;
mod recipes;
mod released;
mod remote;
mod source;
mod targets;
mod wheels;
