// Builds the widget and the JupyterLab plugin into the checkout, or into the folder that is given.

import { readFileSync, writeFileSync } from "node:fs";
import { buildSync } from "esbuild";

const root = process.argv[2] ?? "..";
const options = { bundle: true, minify: true, target: "es2020", logLevel: "warning" };

buildSync({
  ...options,
  entryPoints: ["widget.ts", "widget.css", "age.ts"],
  format: "esm",
  outdir: `${root}/src/accel_widget/widget/static`,
});

// The script is not in a folder named static, whose files JupyterLab lets a browser keep for a year.
const plugin = `${root}/share/jupyter/labextensions/accel-widget`;
const [styles] = buildSync({ ...options, entryPoints: ["lab/plugin.css"], write: false }).outputFiles;
buildSync({
  ...options,
  entryPoints: ["lab/entry.ts"],
  format: "iife",
  define: { STYLES: JSON.stringify(styles.text) },
  outfile: `${plugin}/plugin.js`,
});

const [, version] = readFileSync("../src/accel_widget/__init__.py", "utf8").match(/^__version__ = "(.+)"/m);
const writeJson = (name, value) => writeFileSync(`${plugin}/${name}`, `${JSON.stringify(value, null, 2)}\n`);
writeJson("package.json", {
  name: "accel-widget",
  version,
  description: "This notebook's accelerators and RAM in the status bar",
  license: "MIT",
  jupyterlab: { _build: { load: "plugin.js", extension: "./extension" } },
});
writeJson("install.json", { packageManager: "python", packageName: "accel-widget" });
