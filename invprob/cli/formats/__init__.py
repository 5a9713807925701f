"""Each module has `read(request)`, `write(path, picture, values)` and `objection(picture)`.

`write` stores floating-point values in the picture's form, and returns how many it had to clip.
`objection` says why the format cannot hold a picture, or is empty.
"""
