// The few ways in which the other modules find and make elements.
export const byId = (id) => document.getElementById(id);
export const app = document.querySelector(".app");
export const fromTemplate = (id) => byId(id).content.firstElementChild.cloneNode(true);
export const element = (tag, className, textContent = "") => Object.assign(document.createElement(tag), { className, textContent });
