"""The plain layout: rows that follow the flow, with links that only go forwards."""
