"""Gives boxes, frames and arrows their places."""
