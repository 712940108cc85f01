"""The review app: its routes and guards, and its pages in `static`."""
