// Draws each chart from its specification, with the rows of the chosen estimand or comparison.
const payload = JSON.parse(document.getElementById("payload").textContent);
const charts = await inflated(payload.charts).json();
const ARRAYS = { int8: Int8Array, int16: Int16Array, int32: Int32Array, float32: Float32Array, float64: Float64Array };
const ERRORS_ONLY = 1, NARROW = 760, LETTER = 6.6, AXIS = 64;
const unpacked = {}, views = new Map();

async function reader([name, { type, bytes, texts }]) {
  const planes = new Uint8Array(await inflated(bytes).arrayBuffer()), joined = new Uint8Array(planes.length);
  const width = ARRAYS[type].BYTES_PER_ELEMENT, count = planes.length / width;
  for (let i = 0; i < planes.length; i++) joined[(i % count) * width + Math.floor(i / count)] = planes[i];
  const numbers = new ARRAYS[type](joined.buffer);
  const at = i => texts ? texts[numbers[i]] ?? null : isFinite(numbers[i]) ? numbers[i] : null;
  return [name, { size: numbers.length, at }];
}

async function rowsOf(table, scope, chosen) {
  const columns = unpacked[table] ??= await Promise.all(Object.entries(payload.tables[table]).map(reader));
  const key = columns.find(([name]) => name === scope)?.[1], rows = [];
  for (let i = 0; i < columns[0][1].size; i++) {
    if (!key || key.at(i) === chosen) rows.push(Object.fromEntries(columns.map(([name, column]) => [name, column.at(i)])));
  }
  return rows;
}

function offerPair(figure, entries) {
  const labels = entries.map(entry => entry.label);
  return [...figure.querySelectorAll("select.pair")].map((menu, i) => {
    const kept = labels.includes(menu.value) ? menu.value : labels[i] ?? labels[0];
    menu.replaceChildren(...labels.map(label => new Option(label, label, false, label === kept)));
    return { name: menu.name, value: kept };
  });
}

// Lays a chart out for a narrow page: panels go below each other, and labels above their rows.
function narrowed(spec, room) {
  const fitted = size => spec.usermeta?.elastic ? Math.min(size, room - AXIS) : size;
  const hasRows = JSON.stringify(spec).includes('"ranked"');
  return JSON.parse(JSON.stringify(spec), (key, node) => {
    if (typeof node !== "object" || !node) return node;
    if (typeof node.width === "number") {
      if (node.height === node.width) node.height = fitted(node.height);
      node.width = fitted(node.width);
    }
    if (node.columns) node.columns = node.spec ? Math.max(1, Math.floor((room - AXIS) / (node.spec.width + 14))) : 1;
    if (key === "height" && hasRows) node.step = 36;
    if (node.field === "ranked" && node.axis) Object.assign(node.axis, { labels: true, labelAlign: "left", labelPadding: 0, labelOffset: -16 });
    if (key === "row") Object.assign(node.header, { labelOrient: "top", labelAnchor: "start" });
    if (node.hconcat) [node.vconcat, node.hconcat] = [node.hconcat.map(panel => ({ ...panel, width: fitted(Infinity) }))];
    return node;
  });
}

// Returns the chart that the reader has chosen, with its data, or else the reason why there is none.
async function chosenChart(figure) {
  const chart = charts[figure.dataset.chart], menu = document.getElementById(chart.scope);
  const chosen = chart.scope === "comparison" ? Number(menu.value) : menu?.value;
  const place = chart.scope === "estimand" ? chart.estimands.indexOf(chosen) : 0;
  const own = chart.specs[place], specs = typeof own === "number" ? chart.specs[own] : own;
  const measures = chart.measures?.[place];
  const menus = [...figure.querySelectorAll("select.option")];
  if (chart.scope === "estimand" && menus.length) {  // an estimand may lack some measures
    const offered = Object.keys(measures ?? specs);
    if (!offered.length) return "no estimator of this estimand has a finite value of any measure";
    for (const option of menus[0].options) option.disabled = !offered.includes(option.value);
    if (!offered.includes(menus[0].value)) menus[0].value = offered[0];
  }
  const ofMeasure = measures ? measures[menus.shift().value] : {};  // these share one specification
  const choice = menus.map(option => option.value).join(" "), spec = specs[choice], datasets = {};
  if (typeof spec === "string") return spec;
  for (const table of chart.tables) datasets[table] = await rowsOf(table, chart.scope, chosen);

  let entries = datasets.entries;
  const isPair = Boolean(figure.querySelector(".pair")), subject = menu?.selectedOptions[0];
  if (entries?.length === 0) return "no fit was attempted in this cell";
  for (const [column, reason] of Object.hasOwn(chart.requires, choice) ? chart.requires[choice] : []) {
    entries = entries.filter(entry => entry[column] !== null);
    if (entries.length < (isPair ? 2 : 1)) return reason;
  }
  const params = Object.entries({ subject: subject?.dataset.subject ?? subject?.text ?? payload.study, ...ofMeasure });
  return { ...spec, datasets, params: [...params.map(([name, value]) => ({ name, value })), ...offerPair(figure, entries ?? [])] };
}

async function draw(figure) {
  const chart = await chosenChart(figure), canvas = figure.querySelector(".canvas"), room = canvas.clientWidth;
  views.get(figure)?.finalize();
  views.delete(figure);
  figure.classList.remove("wide");
  for (const button of figure.querySelectorAll("button")) button.disabled = typeof chart === "string";
  if (typeof chart === "string") {
    const textContent = `${figure.ariaLabel}: there is nothing to draw, because ${chart}.`;
    return canvas.replaceChildren(Object.assign(document.createElement("p"), { className: "empty", textContent }));
  }
  const { datasets, params, ...spec } = chart, drawn = document.createElement("div");
  params.push({ name: "line_letters", value: Math.max(30, Math.min(120, Math.floor(room / LETTER))) });
  const config = room < NARROW ? { ...payload.theme, legend: { ...payload.theme.legend, columns: 3 } } : payload.theme;
  const options = { config, mode: "vega-lite", renderer: "svg", actions: false, logLevel: ERRORS_ONLY };
  const laidOut = room < NARROW ? narrowed(spec, room) : structuredClone(spec);
  views.set(figure, await vegaEmbed(drawn, { ...laidOut, params, datasets }, options));
  for (const side of ["width", "height"]) canvas.style.setProperty(`--${side}`, drawn.querySelector("svg").getAttribute(side));
  canvas.replaceChildren(drawn);
  figure.classList.toggle("wide", canvas.scrollWidth > room + 2);
}

// One at a time, so that the page stays responsive and a later choice is drawn last.
let queue = Promise.resolve();
function redraw(figures) {
  for (const figure of figures) {
    figure.ariaBusy = true;
    queue = queue.then(() => new Promise(setTimeout)).then(() => draw(figure)).catch(reportError);
    queue = queue.then(() => { figure.ariaBusy = false; });
  }
}

async function saveSvg(figure) {
  const file = new Blob([await views.get(figure).view.toSVG()], { type: "image/svg+xml" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: `${figure.dataset.chart}.svg` }).click();
}

// As an image, the chart has its own gradients and clips. A copy of its elements would refer to the hidden page's.
async function printAlone(figure) {
  const sheet = Object.assign(document.createElement("div"), { id: "printed" }), style = document.createElement("style");
  const source = `data:image/svg+xml,${encodeURIComponent(await views.get(figure).view.toSVG())}`;
  const picture = Object.assign(new Image(), { src: source });
  await picture.decode();
  style.textContent = `@page { size: ${picture.width}px ${picture.height + 1}px; margin: 0 }`;
  sheet.append(style, picture);
  document.getElementById("printed")?.remove();
  document.body.append(sheet);
  addEventListener("afterprint", () => sheet.remove(), { once: true });
  print();
}

const figures = [...document.querySelectorAll("figure[data-chart]")];
for (const figure of figures) {
  figure.addEventListener("change", () => redraw([figure]));
  figure.querySelector(".svg").addEventListener("click", () => saveSvg(figure));
  figure.querySelector(".pdf").addEventListener("click", () => printAlone(figure));
}
for (const scope of ["estimand", "comparison"]) {
  const within = figures.filter(figure => charts[figure.dataset.chart].scope === scope);
  document.getElementById(scope)?.addEventListener("change", () => redraw(within));
}
document.getElementById("board").addEventListener("click", ({ target }) => {
  if (!target.dataset.cell) return;
  const menu = document.getElementById("comparison");
  menu.value = target.dataset.cell;
  menu.dispatchEvent(new Event("change"));
});
matchMedia(`screen and (max-width: ${NARROW + 47}px)`).addEventListener("change", () => matchMedia("print").matches || redraw(figures));
redraw(figures);
