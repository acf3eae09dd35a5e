"""From a report to a picture: fold it, lay it out, and write it in a format."""
