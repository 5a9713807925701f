"""Each module has `read(request)`, `objection(picture, name)` and `encode(picture, values, name)`.

`name` is the output's, in lower case. `objection` says why the format cannot hold a picture, or is
empty. `encode` stores floating-point values in the picture's form, and returns the file's bytes
and the number of values that it had to clip.

A format that can be streamed also has `allocate(picture, file, name)`. It writes all but the
values, and returns the `FileArray` for them and the function that gives them their stored form.
"""
