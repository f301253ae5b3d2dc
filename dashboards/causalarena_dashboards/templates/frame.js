// MLflow shows a page in a sandboxed frame, where it cannot follow a link, save a file or print.
if (window.top !== window && window.origin === "null") {
  addEventListener("click", event => {
    const link = event.target.closest('a[href^="#"]');
    if (!link) return;
    event.preventDefault();
    document.getElementById(decodeURIComponent(link.getAttribute("href").slice(1)))?.scrollIntoView();
  });
  const blocked = [...document.querySelectorAll("button.svg, button.pdf, a[download]")];
  for (const holder of new Set(blocked.map(control => control.parentElement))) {
    const why = "This frame cannot save or print. Download the report, and open it in a browser.";
    holder.append(Object.assign(document.createElement("span"), { className: "quiet", textContent: why }));
  }
  for (const control of blocked) control.style.display = "none";
}
