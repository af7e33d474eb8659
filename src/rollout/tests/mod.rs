//! The planner in a simulated cluster. Every plan of every test goes through the one checker.
//!
//! `world` and `pod` are the cluster. `checker` and `gates` say what must hold of every plan, and `progress` what must
//! come to hold. `histories` plays random events against those rules, and `misled` shows that the rules can fail. Each
//! other file tests one topic.

mod advance;
mod analysis;
mod argocd;
mod checker;
mod gates;
mod going_back;
mod histories;
mod holds;
mod lifecycle;
mod misled;
mod pod;
mod progress;
mod shares;
mod stages;
mod status;
mod steps;
mod trials;
mod world;
