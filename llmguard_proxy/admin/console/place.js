// Where the user is, kept in the address's fragment: #session=ID, or #state=…&search=…&cursor=….

export const here = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const linkTo = (place) =>
  `#${new URLSearchParams(Object.entries(place).filter(([, value]) => value))}`;

// Moves without leaving an entry in the history.
export const rewrite = (place) => history.replaceState(null, "", linkTo(place));
