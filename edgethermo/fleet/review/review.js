const table = document.getElementById("assets");
const assets = [...table.tBodies].map((body) => ({ body, text: body.textContent.toLowerCase() }));
const headings = [...table.tHead.rows[0].cells];

document.getElementById("search").addEventListener("input", (event) => {
  const words = event.target.value.toLowerCase().split(/\s+/);
  for (const { body, text } of assets) body.hidden = !words.every((word) => text.includes(word));
});

headings.forEach((heading, column) => {
  heading.querySelector("button").addEventListener("click", () => {
    const sorted = heading.getAttribute("aria-sort");
    const down = sorted ? sorted === "ascending" : "worstHigh" in heading.dataset;
    for (const other of headings) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", down ? "descending" : "ascending");
    const text = new Intl.Collator(undefined, { numeric: true });
    const order = "text" in heading.dataset ? text.compare : (a, b) => a - b;
    const keyed = assets.map(({ body }) => [body.rows[0].cells[column].dataset.key, body]);
    // Empty cells go last, whichever way the rest run.
    keyed.sort(([a], [b]) => (a && b ? order(a, b) * (down ? -1 : 1) : !a - !b));
    for (const [, body] of keyed) table.append(body);
  });
});
