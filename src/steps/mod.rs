//! Runs each kind of step. Only here do engines, the store and file formats meet.
