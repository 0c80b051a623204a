// Draws the page, and draws again the sections that a choice bears on.

function redrawOnChange(names, draw) {
  let drawn;
  view.listeners.push(() => {
    const own = [...view.values].filter(
      ([name]) => name !== "theme" && (!name.includes(".") || names.includes(name.split(".")[0])),
    );
    if (drawn !== (drawn = JSON.stringify(own))) draw();
  });
}

function sayHowOld() {
  const days = Math.floor((Date.now() - Date.parse(report.madeAt)) / DAY_MILLISECONDS);
  if (days > 0) document.querySelector("time").after(make("span.screen", {}, `, ${counted(days, "day")} ago`));
}

/** Paper cannot unfold a list. */
function unfoldForPrint() {
  let folded = [];
  addEventListener("beforeprint", () => {
    folded = [...document.querySelectorAll("details:not([open])")];
    for (const each of folded) each.open = true;
  });
  addEventListener("afterprint", () => folded.forEach((each) => (each.open = false)));
}

async function start() {
  const { sections } = report;
  const quality = document.getElementById("quality");
  await Promise.all(sections.map(prepare));
  quality.before(...sections.map(({ element }) => element));
  for (const section of sections) redrawOnChange([section.name], () => drawSection(section));
  redrawOnChange(
    sections.map(({ name }) => name),
    () => fill(quality.querySelector(".cards"), paired(qualityCards(sections))),
  );
  const controls = document.getElementById("controls");
  controls.append(...dateControls(sections));
  controls.onsubmit = (event) => event.preventDefault();
  const theme = themeButton();
  view.announce();
  document.querySelector("nav").append(...sectionLinks(), theme);
  addEventListener("scroll", () => document.activeElement.role === "application" || hideTip());
  sayHowOld();
  unfoldForPrint();
}

const main = document.querySelector("main");
start()
  .catch((error) => {
    main.prepend(make("p.notice.failed", {}, `This browser cannot draw the page: ${error.message}`));
    throw error;
  })
  .finally(() => (main.ariaBusy = false));
