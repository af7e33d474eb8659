//! The planner in a simulated cluster. Every plan of every test goes through the one checker.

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
