// Keeps the page of a live run or batch up to date. Parts that have not changed are left as the reader has them.
(async () => {
  const update = (shown, before, after) => {
    [...after.children].forEach((part, index) => {
      const [here, old] = [shown.children[index], before.children[index]];
      if (!old) shown.append(part.cloneNode(true));
      else if (part.isEqualNode(old)) return;
      else if (part.matches("[data-grows]") && old.matches("[data-grows]")) update(here, old, part);
      else here.replaceWith(part.cloneNode(true));
    });
    while (shown.children.length > after.children.length) shown.lastElementChild.remove();
  };

  const shown = document.querySelector("main");
  let known = shown.cloneNode(true);
  while (known.matches("[data-live]")) {
    await new Promise((resolve) => setTimeout(resolve, 1000));
    const response = await fetch(location.href).catch(() => null);
    if (!response?.ok) continue;
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
    update(shown, known, fresh);
    known = fresh;
  }
})();
