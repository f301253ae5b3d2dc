function inflated(base64) {
  const binary = atob(base64), bytes = new Uint8Array(binary.length);
  for (let i = 0; i < binary.length; i++) bytes[i] = binary.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")));
}

// The number that a cell begins with, or NaN.
const numberIn = text => parseFloat(text.replace(/^([+-]?)inf/, "$1Infinity"));

// Turns a filter's text into a test of a row, which is a Map from names to texts, all in lower case.
// It takes words, and conditions such as n=100 or n≥100. A row must have them all, or all between two semicolons.
function rowTest(query, rows) {
  const COUNTS = /(?<!\S)(((all|[\d,]+ of) [\d,]+|both)( further)?( cells?| others)?|[\d,]+ (more|with)|in|with|everywhere)(?![^\s:;])/g;
  const SIGNS = { "≤": (a, b) => a <= b, "≥": (a, b) => a >= b, "<": (a, b) => a < b, ">": (a, b) => a > b };
  const names = [...new Set(rows.flatMap(row => [...row.keys()]))].map(name => name.replace(/[^\w\s]/g, "\\$&"));
  // A setting within brackets is part of an estimator's label.
  const condition = new RegExp(`(?<![^\\s,:])(${names.join("|")})\\s*([=<>≤≥])\\s*(?![^(]*\\))`);

  function conjunction(text) {
    const tests = [];
    for (let found; (found = condition.exec(text)); ) {
      const [whole, name, sign] = found, rest = text.slice(found.index + whole.length);
      // A value may hold spaces and commas, so the longest that some row has is tried first.
      const known = [...new Set(rows.map(row => row.get(name)))]
        .filter(value => value && rest.startsWith(value) && /^([\s,]|$)/.test(rest.slice(value.length)));
      const value = known.sort((a, b) => b.length - a.length)[0] ?? rest.match(/^[^\s,]*/)[0];
      const equals = own => (own || "-") === value || (own && Number(own.replace(/=$/, "")) === Number(value));
      const holds = own => sign === "=" ? equals(own) : SIGNS[sign](numberIn(own), numberIn(value));
      if (value) tests.push(row => holds(row.get(name) ?? ""));
      text = `${text.slice(0, found.index)} ${rest.slice(value.length)}`;
    }
    const words = text.replace(COUNTS, " ").split(/[\s,:]+/).filter(Boolean);
    return [...tests, ...words.map(word => row => row.words.includes(word))];
  }

  const choices = query.toLowerCase().replaceAll("<=", "≤").replaceAll(">=", "≥").split(";").map(conjunction);
  const asked = choices.filter(tests => tests.length);
  return row => !asked.length || asked.some(tests => tests.every(test => test(row)));
}

// Sorting, filtering and printing for every table on the page.
document.querySelectorAll(".table").forEach(async holder => {
  const FIRST_ROWS = 100, MOST_CHOICES = 30, WIDEST_UPRIGHT = 1000;
  const table = holder.querySelector("table"), body = table.tBodies[0], headings = [...holder.querySelectorAll("th")];
  const controls = holder.querySelector(".controls"), search = holder.querySelector("[type=search]");
  const notice = holder.querySelector(".omitted"), rest = document.createElement("tbody");
  if (body.dataset.rest) rest.innerHTML = await inflated(body.dataset.rest).text();
  const original = [...body.rows, ...rest.rows], choices = new Map();
  const text = (row, column) => row.cells[column].textContent.trim();
  let rows = original, limit = controls ? FIRST_ROWS : Infinity, records;

  function record(row, names, fixed) {
    const own = names.map((name, column) => [name, text(row, column)]);
    const settings = fixed.get(own.find(([name]) => name === "scenario")?.[1]) ?? [...fixed.values()][0] ?? {};
    const named = [...own, ...Object.entries(settings)].map(pair => pair.map(part => part.toLowerCase()));
    const words = [...own.map(([, value]) => value), settings.scenario, settings.estimand].join(" ").toLowerCase();
    return Object.assign(new Map(named.reverse()), { words });  // of two columns with one name, the first counts
  }

  function matching() {
    const chosen = [...choices].filter(([, menu]) => menu.selectedIndex);
    const kept = rows.filter(row => chosen.every(([column, menu]) => menu.value === text(row, column)));
    if (!search?.value.trim()) return kept;
    const names = headings.map(heading => heading.textContent);
    const fixed = new Map(Object.entries(JSON.parse(holder.dataset.fixed ?? "{}")));
    records ??= new Map(original.map(row => [row, record(row, names, fixed)]));
    const test = rowTest(search.value, [...records.values()]);
    return kept.filter(row => test(records.get(row)));
  }

  function show(most = limit) {
    const found = matching();
    body.replaceChildren();
    for (const row of found.slice(0, most)) body.append(row);
    const chosen = [...choices].filter(([, menu]) => menu.selectedIndex);
    const filter = [search?.value.trim(), ...chosen.map(([column, menu]) => `${headings[column].textContent}=${menu.value}`)];
    notice.textContent = found.length === rows.length ? ""
      : `${found.length} of the ${rows.length} rows match the filter “${filter.filter(Boolean).join(", ")}”.`;
    if (!controls) return;
    controls.querySelector("output").value = `${Math.min(found.length, most)} of ${found.length} rows`;
    controls.querySelector("button").hidden = found.length <= most;
  }

  function sort(heading, column) {
    const sign = heading.ariaSort === "ascending" ? -1 : 1, numeric = heading.classList.contains("number");
    const collator = new Intl.Collator("en", { numeric: true });
    const keys = new Map(rows.map(row => [row, numeric ? numberIn(text(row, column)) : text(row, column)]));
    const compare = numeric
      ? (a, b) => isNaN(a) - isNaN(b) || sign * ((a > b) - (a < b))  // absent values stay last
      : (a, b) => sign * collator.compare(a, b);
    rows = [...original].sort((a, b) => compare(keys.get(a), keys.get(b)));
    for (const other of headings) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    show();
  }

  headings.forEach((heading, column) => {
    heading.addEventListener("click", () => sort(heading, column));
    heading.addEventListener("keydown", event => event.key === "Enter" && sort(heading, column));
  });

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
    controls.querySelector("button").addEventListener("click", () => show(limit = Infinity));
  }

  // Paper cannot scroll, so it gets every row, and page.css shrinks the table by the least width that it needs.
  addEventListener("beforeprint", () => {
    if (document.getElementById("printed")) return;  // only a chart is being printed
    show(Infinity);
    table.style.width = "min-content";
    table.style.setProperty("--least-width", table.offsetWidth);
    if (controls) holder.closest("section").classList.toggle("landscape", table.offsetWidth > WIDEST_UPRIGHT);
    table.style.width = "";
  });
  addEventListener("afterprint", () => show());
  show();
});

addEventListener("beforeprint", () => {
  const folded = document.querySelectorAll("details:not([open])");
  for (const details of folded) details.open = true;
  addEventListener("afterprint", () => folded.forEach(details => { details.open = false; }), { once: true });
}, { capture: true });
