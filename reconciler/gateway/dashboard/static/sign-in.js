const form = document.querySelector("form");
const say = (text) => (document.querySelector("[role=alert]").textContent = text);
const isSignedIn = async () => (await fetch("/dashboard/data/condition")).status !== 401;
const enter = () => location.replace(location.pathname + location.search);

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  // A header holds bytes, and a key may be any text.
  const key = String.fromCharCode(...new TextEncoder().encode(form.key.value.trim()));
  try {
    const response = await fetch("/dashboard/sign-in", { method: "POST", headers: { Authorization: `Bearer ${key}` } });
    if (response.status === 401) say("That is not one of this gateway's keys.");
    else if (response.status === 403) say((await response.json()).error.message);
    else if (!response.ok) say(`The gateway answered ${response.status}. Try again.`);
    else if (await isSignedIn()) enter();
    else say("The key is right, but this browser did not keep the cookie. Allow cookies for this site.");
  } catch {
    say("The gateway does not answer. Try again.");
  }
  form.key.select();
});

// A link from another site brings no SameSite cookie, even to someone who is signed in.
if (!document.referrer.startsWith(`${location.origin}/`) && (await isSignedIn())) enter();
