
addEventListener("click", ({ target }) => {
  const step = target.closest("[data-seek]");
  const video = step?.closest(".footage").querySelector("video");
  if (video) video.currentTime = Number(step.dataset.seek);
});

// The event does not bubble, so it is handled in the capture phase.
addEventListener("timeupdate", ({ target }) => {
  const timeline = target.closest(".footage");
  for (const line of timeline?.querySelectorAll(".playhead") ?? []) {
    const position = `${Math.min(100, (100 * target.currentTime) / timeline.dataset.length)}%`;
    line.setAttribute("x1", position);
    line.setAttribute("x2", position);
  }
}, true);
