function inflated(base64) {
  const binary = atob(base64), bytes = new Uint8Array(binary.length);
  for (let i = 0; i < binary.length; i++) bytes[i] = binary.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")));
}

// Sorting and filtering for every table on the page.
document.querySelectorAll(".table").forEach(async holder => {
  const FIRST_ROWS = 100, MOST_CHOICES = 30;
  const body = holder.querySelector("tbody"), headings = [...holder.querySelectorAll("th")];
  const controls = holder.querySelector(".controls"), search = holder.querySelector("[type=search]");
  if (body.dataset.rest) body.insertAdjacentHTML("beforeend", await inflated(body.dataset.rest).text());
  const original = [...body.rows], choices = new Map();
  const words = new Map(original.map(row => [row, [...row.cells].map(cell => cell.textContent).join(" ").toLowerCase()]));
  const text = (row, column) => row.cells[column].textContent.trim();
  let rows = original, limit = controls ? FIRST_ROWS : Infinity;

  const show = () => {
    const wanted = search?.value.toLowerCase().split(/\s+/) ?? [];
    let found = 0;
    for (const row of rows) {
      const matches = wanted.every(word => words.get(row).includes(word))
        && [...choices].every(([column, menu]) => !menu.selectedIndex || menu.value === text(row, column));
      row.hidden = !matches || ++found > limit;
    }
    if (!controls) return;
    controls.querySelector("output").value = `${Math.min(found, limit)} of ${found} rows`;
    controls.querySelector("button").hidden = found <= limit;
  };

  headings.forEach((heading, column) => heading.addEventListener("click", () => {
    const sign = heading.ariaSort === "ascending" ? -1 : 1, numeric = heading.classList.contains("number");
    const collator = new Intl.Collator("en", { numeric: true });
    const keys = new Map(rows.map(row => [row, numeric ? Number(row.cells[column].dataset.v) : text(row, column)]));
    const compare = numeric
      ? (a, b) => isNaN(a) - isNaN(b) || sign * ((a > b) - (a < b))  // absent values stay last
      : (a, b) => sign * collator.compare(a, b);
    rows = [...original].sort((a, b) => compare(keys.get(a), keys.get(b)));
    for (const other of headings) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    body.replaceChildren();
    for (const row of rows) body.append(row);
    show();
  }));

  if (controls) {
    // The columns up to the estimator say which row this is, and each gets a menu.
    const naming = headings.findLastIndex(heading => heading.textContent === "estimator");
    headings.slice(0, naming + 1).forEach((heading, column) => {
      const values = [...new Set(original.map(row => text(row, column)))];
      if (values.length < 2 || values.length > MOST_CHOICES) return;
      const label = document.createElement("label"), menu = document.createElement("select");
      menu.append(new Option("all"), ...values.map(value => new Option(value, value)));
      label.append(`${heading.textContent} `, menu);
      controls.querySelector("output").before(label);
      choices.set(column, menu);
    });
    controls.addEventListener("input", () => {
      holder.classList.toggle("expanded", Boolean(controls.querySelector("[type=checkbox]")?.checked));
      show();
    });
    controls.querySelector("button").addEventListener("click", () => { limit = Infinity; show(); });
  }
  show();
});
