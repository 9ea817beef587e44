// Each figure is an image. Where the browser and the screen allow, a live plot takes its place.
const hasWebGl = () => Boolean(document.createElement("canvas").getContext("webgl"));
const settings = { displaylogo: false, responsive: true, showSendToCloud: false };

for (const figure of document.querySelectorAll("figure")) {
  const plot = JSON.parse(figure.querySelector("script").textContent);
  const width = figure.querySelector("img").getAttribute("width");
  if (figure.clientWidth < 0.75 * width || (plot.layout.scene && !hasWebGl())) continue;
  const live = figure.appendChild(document.createElement("div"));
  live.className = "live";
  live.style.maxWidth = `${1.25 * width}px`;
  Plotly.newPlot(live, plot.data, plot.layout, settings).then(
    () => figure.classList.add("drawn"),
    () => live.remove(),
  );
}
