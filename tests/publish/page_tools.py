"""Ways to look at the HTML page in a browser."""


def node(page, id):
    return page.locator(f'.node[data-id="{id}"]')


def in_sight(page, id, slack=0):
    box, window = node(page, id).bounding_box(), page.locator("#picture").bounding_box()
    return bool(box) and all(
        window[at] - slack <= box[at] and box[at] + box[size] <= window[at] + window[size] + slack
        for at, size in (("x", "width"), ("y", "height"))
    )


def heading(page):
    return page.locator("#details h2").text_content()


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
