//! Trajectories as conversations.
