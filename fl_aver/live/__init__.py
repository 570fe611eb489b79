"""A local web page that reads emotion from a camera, a file or the screen, and saves labelled samples."""
