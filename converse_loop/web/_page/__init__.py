"""The page: its static files, and the views of the HTTP interface that it draws."""
