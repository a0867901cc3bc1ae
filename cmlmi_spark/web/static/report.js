// Sorts the table of words. Words that were not measured stay last, in either direction.
const table = document.querySelector("#words");
const headers = [...table.tHead.rows[0].cells];
const alphabet = new Intl.Collator(undefined, { numeric: true });
const isNamed = (column) => column === 0 || column === headers.length - 1;

function comparison(column, sign) {
  const text = (row) => row.cells[column].textContent;
  if (isNamed(column)) return (a, b) => sign * alphabet.compare(text(a), text(b));
  return (a, b) => isNaN(text(a)) - isNaN(text(b)) || sign * (text(a) - text(b)) || 0;
}

headers.forEach((header, column) => {
  header.addEventListener("click", () => {
    const ascends = header.ariaSort ? header.ariaSort === "descending" : isNamed(column);
    for (const other of headers) other.ariaSort = null;
    header.ariaSort = ascends ? "ascending" : "descending";
    const body = table.tBodies[0];
    for (const row of [...body.rows].sort(comparison(column, ascends ? 1 : -1))) body.append(row);
  });
});
