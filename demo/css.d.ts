/** Vite adds a style sheet to the page when a component imports it. */
declare module "*.css";
