"""What boxes, frames and the legend say."""
