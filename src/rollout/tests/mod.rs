//! The planner in a simulated cluster. Every plan of every test goes through the one checker.

mod argocd;
mod checker;
mod going_back;
mod histories;
mod lifecycle;
mod misled;
mod pod;
mod progress;
mod shares;
mod status;
mod steps;
mod trials;
mod world;
